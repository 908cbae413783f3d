extends: scenes/_pretraining
output_dir: runs/scenes-vilt
model:
  approach: vilt
  config: {image_size: 64, patch_size: 32}
