# On a few thousand photos the CNN's features decide the result, and ImageNet-22k gives better ones than ResNet-50's.
extends: _small
task: pretraining
output_dir: runs/pixel-bert-small-contrastive
model:
  approach: pixel_bert
  encoder: sentence-transformers/all-MiniLM-L6-v2
  config:
    backbone: timm/convnext_tiny.fb_in22k
    freeze_backbone: true
    contrastive_weight: 1.0
    mlm_weight: 0
    match_weight: 0
    hard_negative_steps: null
    visual_drop_ratio: 0.5  # this and the encoder's low rate keep it from learning the photos by heart
    temperature: 0.1
  processor: {size: 192}
data: {source: flickr8k, eval_split: validation, texts_per_image: 5}
optimizer:
  groups:
    - {match: text_embeddings, frozen: true}
    - {match: visual_embedder|_head, lr_scale: 6}
training: {per_device_train_batch_size: 240, num_train_epochs: 3, learning_rate: 5e-5}
