# Fine-tunes any of the models that are pretrained on the scenes: set model.checkpoint.
extends: scenes/_scenes
task: reasoning
output_dir: runs/scenes-reasoning
model: {checkpoint: runs/scenes-vilt}
training: {per_device_train_batch_size: 48, max_steps: 700, learning_rate: 1.5e-3}
