# Pixel-BERT with ResNeXt-152. timm has none, so its ResNeXt-101 is deepened.
extends: pixel_bert/pretraining
output_dir: runs/pixel-bert-x152-pretraining
model:
  config: {backbone: timm/resnext101_32x8d.fb_swsl_ig1b_ft_in1k, backbone_kwargs: {layers: [3, 8, 36, 3]}}
  processor: {size: {shortest_edge: 600, longest_edge: 1000}}
training: {per_device_train_batch_size: 32}
