# Fine-tunes any of the models that are pretrained on the scenes: set model.checkpoint.
extends: scenes/_scenes
task: captioning
output_dir: runs/scenes-captioning
model:
  checkpoint: runs/scenes-vilt
  config: {max_generation_length: 24}
data: {texts_per_image: 4}
collator: {mask_probability: 0.4, max_masked: 8}
training: {max_steps: 150}
