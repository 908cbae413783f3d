# A small VinVL on a few thousand captioned photos, such as Flickr8k, with DETR's boxes and tags.
extends: _small
task: pretraining
output_dir: runs/vinvl-small-pretraining
model:
  approach: vinvl
  new: {encoder: sentence-transformers/all-MiniLM-L6-v2}
  config: {contrastive_weight: 1.0, hard_negative_steps: 1000}
  processor:
    max_length: 64
    region_source:
      name: facebook/detr-resnet-50
      backbone: timm/resnet18.a1_in1k
      shortest_edge: 256
      longest_edge: 427
      min_detections: 4
      max_detections: 8
data: {source: flickr8k, eval_split: validation}
optimizer:
  groups:
    - {match: visual_embedder|_head|words, lr_scale: 5}
training: {per_device_train_batch_size: 64, max_steps: 400, learning_rate: 1.5e-4}
