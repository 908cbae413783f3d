# Fine-tunes any of the models that are pretrained on the scenes: set model.checkpoint.
extends: scenes/_scenes
task: vqa
output_dir: runs/scenes-vqa
model: {checkpoint: runs/scenes-vilt}
data: {texts_per_image: 5}
training: {max_steps: 800}
