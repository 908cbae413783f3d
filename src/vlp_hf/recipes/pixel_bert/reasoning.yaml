# Pixel-BERT on NLVR2.
extends: pixel_bert/_paper
task: reasoning
output_dir: runs/pixel-bert-reasoning
data: {source: nlvr2}
global_batch_size: 128
training: {per_device_train_batch_size: 8}
