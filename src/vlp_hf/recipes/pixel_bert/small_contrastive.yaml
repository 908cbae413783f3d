# On a few thousand photos the CNN's features decide the result. CLIP's ResNet-50 has itself learnt from captions.
extends: [_small, _contrastive_alone]
task: pretraining
output_dir: runs/pixel-bert-small-contrastive
model:
  approach: pixel_bert
  new: {encoder: sentence-transformers/all-MiniLM-L6-v2}
  config: {backbone: timm/resnet50_clip.openai, freeze_backbone: true, hard_negative_steps: null}
  processor: {size: 192}
data: {source: flickr8k, eval_split: validation}
optimizer:
  groups:
    - {match: visual_embedder|_head, lr_scale: 5}
training: {per_device_train_batch_size: 96, num_train_epochs: 2, learning_rate: 1.5e-4}
