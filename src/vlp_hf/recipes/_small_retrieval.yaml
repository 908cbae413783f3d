# Starts where SigLIP is. Large batches correct its embeddings, and a few pairs of each teach the rank head.
extends: _small_ranking
model:
  new: {dual_encoder: google/siglip-base-patch16-224}
  config: {num_ranked_pairs: 32, hard_negative_steps: 1}
data: {group_by_shape: false}
evaluation: {shortlist: 4}
optimizer:
  groups:
    - {match: embeddings\.words, frozen: true}
    - {match: visual_embedder|pooler|rank_head, lr_scale: 5}
training: {per_device_train_batch_size: 256, num_train_epochs: 2, learning_rate: 1e-4}
