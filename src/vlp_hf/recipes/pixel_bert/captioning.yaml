# Pixel-BERT on COCO. The paper has no captioning: this is OSCAR's objective with the settings of VQA.
extends: pixel_bert/_paper
task: captioning
output_dir: runs/pixel-bert-captioning
data: {source: coco, train_split: train+restval}
global_batch_size: 256
