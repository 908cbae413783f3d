# Adds a rank head to vilt/small_contrastive.
extends: _small_retrieval
output_dir: runs/vilt-small-retrieval
model: {checkpoint: runs/vilt-small-contrastive, config: {hard_negative_steps: null}}
data: {eval_images: 100}
evaluation: {shortlist: 4}  # each pair costs a pass over 122 patches
optimizer:
  groups:
    - {match: 'embedd|modalities|contrastive_head|layers\.\d\.', frozen: true}
    - {match: pooler|rank_head, lr_scale: 30}
training: {per_device_train_batch_size: 32, max_steps: 50, learning_rate: 3e-5}
