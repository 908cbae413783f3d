# What the papers' recipes share. Each names its global batch, which any number of devices reaches by accumulation.
data: {eval_split: validation, group_by_shape: false}
training:
  bf16: auto
  dataloader_num_workers: 8
  logging_steps: 50
  save_steps: 1000
