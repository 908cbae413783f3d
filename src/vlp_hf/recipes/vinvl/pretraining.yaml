# OSCAR+ from BERT-base, with masked tokens and the three-way contrastive loss.
extends: vinvl/_paper
task: pretraining
output_dir: runs/vinvl-pretraining
model:
  checkpoint: null
  approach: vinvl
  new: {encoder: google-bert/bert-base-uncased}
  processor: {max_length: 35, max_regions: 50}
data: {source: vinvl_pretraining, eval_split: null}
global_batch_size: 1024
training:
  per_device_train_batch_size: 128
  max_steps: 2000000
  learning_rate: 5e-5
  weight_decay: 0.01
  max_grad_norm: 10
  save_steps: 10000
