# Fine-tunes vinvl/small_pretraining.
extends: _small_retrieval
output_dir: runs/vinvl-small-retrieval
model: {checkpoint: runs/vinvl-small-pretraining, config: {hard_negative_steps: 1000}}
optimizer:
  groups:
    - {match: visual_embedder|_head, lr_scale: 5}
training: {per_device_train_batch_size: 64, max_steps: 120, learning_rate: 1e-4}
