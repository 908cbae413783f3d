# The paper's second stage: add the attribute head, and tune on Visual Genome alone.
extends: detector/four_sets
output_dir: runs/detector
model:
  backbone: null
  checkpoint: runs/detector-four-sets
  config: {train_attribute_weight: 1.25}
data:
  sets: {visual_genome: {repeats: 1}, coco: null, objects365: null, open_images: null}
  attributes: true
  eval: null  # Visual Genome has no official validation split
training: {max_steps: 90000}
