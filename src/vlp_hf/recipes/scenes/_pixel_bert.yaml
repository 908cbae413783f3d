extends: scenes/_model
model:
  approach: pixel_bert
  config:
    backbone: resnet10t
    backbone_kwargs: {channels: [16, 32, 48, 64], stem_width: 16, zero_init_last: false}  # or it would see only colours at first
    freeze_batch_norm: false  # the CNN starts from random weights
    pool_size: 1
    visual_positions: true
  processor: {size: 64}
