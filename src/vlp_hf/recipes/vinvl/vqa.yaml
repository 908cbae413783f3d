# VinVL on VQAv2. The published batch is 32 a device; 8 devices are assumed.
extends: vinvl/_paper
task: vqa
output_dir: runs/vinvl-vqa
model:
  config: {hidden_dropout_prob: 0.3, classifier_dropout: 0.3}
  processor: {max_length: 128, max_regions: 50}
data: {source: vinvl_vqa}
global_batch_size: 256
training: {per_device_train_batch_size: 32, num_train_epochs: 25, learning_rate: 5e-5}
