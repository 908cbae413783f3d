# Its regions come from the detector of detector/scenes_attributes.
extends: scenes/_pretraining
output_dir: runs/scenes-vinvl
model:
  approach: vinvl
  processor: {region_source: runs/scenes-detector}
