# VinVL-large on COCO captioning.
extends: vinvl/captioning
output_dir: runs/vinvl-large-captioning
model: {checkpoint: runs/vinvl-large-pretraining}
training: {per_device_train_batch_size: 32, learning_rate: 1e-5}
