# Adds a rank head to pixel_bert/small_contrastive.
extends: _small_ranking
output_dir: runs/pixel-bert-small-reranking
model: {checkpoint: runs/pixel-bert-small-contrastive, config: {hard_negative_steps: null}}
optimizer:
  groups:
    - {match: pooler|rank_head, lr_scale: 30}
training: {per_device_train_batch_size: 64, max_steps: 80, learning_rate: 3e-5}
