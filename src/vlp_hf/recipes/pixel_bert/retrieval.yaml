# Pixel-BERT on COCO, learning from the hardest 5 of 20 false captions. Flickr30k takes 10 epochs and a drop at 0.6.
extends: pixel_bert/_paper
task: retrieval
output_dir: runs/pixel-bert-retrieval
data: {source: coco, train_split: train+restval, eval_images: 1000}
optimizer:
  groups:
    - {match: \.backbone\., frozen: true}
  lr_drops: [0.5]
global_batch_size: 512
training: {num_train_epochs: 4}
