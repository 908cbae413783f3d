# Pixel-BERT from ResNet-50 and BERT, with masked words, matching and 100 sampled pixels.
extends: pixel_bert/_paper
task: pretraining
output_dir: runs/pixel-bert-pretraining
model:
  checkpoint: null
  approach: pixel_bert
  new: {encoder: google-bert/bert-base-uncased}
  config: {backbone: timm/resnet50.tv_in1k}
data:
  source: coco
  train_split: train+restval
  mix: [{source: visual_genome}]
  texts_per_image: 4  # as in SOHO; the CNN runs once for all four
optimizer: {lr_drops: [0.625, 0.875]}  # epochs 25 and 35
global_batch_size: 4096
training: {per_device_train_batch_size: 64, num_train_epochs: 40, max_grad_norm: 10}
