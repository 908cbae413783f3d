# VinVL on NLVR2, without tags. The published batch is 72 a device; one device is assumed.
extends: vinvl/_paper
task: reasoning
output_dir: runs/vinvl-reasoning
model:
  config: {hidden_dropout_prob: 0.3, classifier_dropout: 0.3, use_tags: false}
  processor: {max_length: 55, max_regions: 40, use_tags: false}
data: {source: vinvl_nlvr2}
global_batch_size: 72
training: {per_device_train_batch_size: 72, num_train_epochs: 20, learning_rate: 3e-5, warmup_steps: 10000}
