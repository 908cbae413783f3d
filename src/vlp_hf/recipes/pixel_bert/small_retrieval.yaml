# A small Pixel-BERT. The frozen CNN's features are cached.
extends: _small_retrieval
output_dir: runs/pixel-bert-small-retrieval
model:
  approach: pixel_bert
  encoder: sentence-transformers/all-MiniLM-L6-v2
  config: {backbone: timm/resnet50.a1_in1k, freeze_backbone: true}
  processor: {size: 192}
optimizer:
  groups:
    - {match: visual_embedder|_head, lr_scale: 5}
training: {per_device_train_batch_size: 96, max_steps: 500, learning_rate: 1.5e-4}
