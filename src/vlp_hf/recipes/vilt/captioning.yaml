# ViLT-B/32 on COCO. The paper has no captioning: this is OSCAR's objective with ViLT's fine-tuning settings.
extends: vilt/_paper
task: captioning
output_dir: runs/vilt-captioning
data: {source: coco, train_split: train+restval}
global_batch_size: 256
