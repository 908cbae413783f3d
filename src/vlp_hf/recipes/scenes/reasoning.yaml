# Goes on from a VQA model. From pretraining alone, a model stays at chance for hundreds of steps.
extends: scenes/_scenes
task: reasoning
output_dir: runs/scenes-reasoning
model: {checkpoint: runs/scenes-vqa}
training: {per_device_train_batch_size: 32, max_steps: 600, learning_rate: 1e-3}
