# Tiny models on the built-in drawn scenes. Nothing is downloaded.
extends: _small
data: {source: scenes, options: {size: 2000}, eval_split: validation, eval_images: 100, group_by_shape: false}
training:
  per_device_train_batch_size: 64
  learning_rate: 2e-3
  lr_scheduler_type: cosine
  warmup_steps: 0.05
  bf16: false
  save_strategy: "no"
