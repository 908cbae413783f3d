# Batch sizes are per device: the paper's totals are in each recipe's first line.
data: {eval_split: validation}
training:
  learning_rate: 1e-4
  adam_beta2: 0.98
  weight_decay: 0.01
  warmup_steps: 0.1
  max_grad_norm: 0
  num_train_epochs: 10
  bf16: auto
  dataloader_num_workers: 8
  save_steps: 0.05
