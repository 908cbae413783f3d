# SGD for the CNN and AdamW for the rest. The paper gives no momentum, warm-up or clipping: those are SOHO's.
# To fine-tune the ResNeXt-152 model, set model.checkpoint to runs/pixel-bert-x152-pretraining.
extends: ../_paper.yaml
model: {checkpoint: runs/pixel-bert-pretraining}
data: {group_by_shape: true}  # images of one size share a pass through the CNN
optimizer:
  groups:
    - {match: \.backbone\., algorithm: sgd, lr_scale: 100, weight_decay: 5e-4}
  lr_drops: [0.66667, 0.88889]  # epochs 12 and 16
  warmup_start: 0.333
training:
  per_device_train_batch_size: 16
  learning_rate: 1e-4
  weight_decay: 0.01
  warmup_steps: 1000
  max_grad_norm: 4
  num_train_epochs: 18
