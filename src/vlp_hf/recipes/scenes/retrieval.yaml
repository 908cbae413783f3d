# Fine-tunes any of the models that are pretrained on the scenes: set model.checkpoint.
extends: scenes/_scenes
task: retrieval
output_dir: runs/scenes-retrieval
model:
  checkpoint: runs/scenes-vilt
  config: {contrastive_weight: 1, num_negatives: 2, num_hard_negatives: null}
evaluation: {shortlist: 16}
training: {per_device_train_batch_size: 48, max_steps: 150, learning_rate: 1e-3}
