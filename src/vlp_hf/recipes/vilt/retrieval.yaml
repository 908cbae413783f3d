# ViLT-B/32 on COCO, ranking each image's caption against 15 others.
extends: vilt/_paper
task: retrieval
output_dir: runs/vilt-retrieval
data: {source: coco, train_split: train+restval, eval_images: 1000}
global_batch_size: 256
training: {per_device_train_batch_size: 4}
