# VinVL-large on VQAv2, validation split included. The published batch is 24 a device; 8 devices are assumed.
extends: vinvl/vqa
output_dir: runs/vinvl-large-vqa
model: {checkpoint: runs/vinvl-large-pretraining}
data: {train_split: train+val, eval_split: null}
global_batch_size: 192
training: {per_device_train_batch_size: 24, learning_rate: 3e-5}
