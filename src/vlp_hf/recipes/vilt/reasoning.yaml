# ViLT-B/32 on NLVR2.
extends: vilt/_paper
task: reasoning
output_dir: runs/vilt-reasoning
data: {source: nlvr2}
optimizer:
  groups:
    - {match: reasoning_head\.norm\.weight, weight_decay: 0.01}  # as in the original
global_batch_size: 128
training: {per_device_train_batch_size: 32}
