extends: ../_paper.yaml
model: {checkpoint: runs/vilt-pretraining}
collator: {randaugment: true}
training:
  per_device_train_batch_size: 64
  learning_rate: 1e-4
  adam_beta2: 0.98
  weight_decay: 0.01
  warmup_steps: 0.1
  max_grad_norm: 0
  num_train_epochs: 10
