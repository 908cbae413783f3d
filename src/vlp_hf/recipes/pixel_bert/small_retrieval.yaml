# A small Pixel-BERT on a few thousand captioned photos such as Flickr8k. The frozen CNN's features are cached.
extends: _small
task: retrieval
output_dir: runs/pixel-bert-small-retrieval
model:
  approach: pixel_bert
  encoder: sentence-transformers/all-MiniLM-L6-v2
  config: {backbone: timm/resnet50.a1_in1k, freeze_backbone: true, num_negatives: 3, num_hard_negatives: null}
  processor: {size: 192}
data: {source: flickr8k, eval_split: validation, eval_images: 100}
evaluation: {batch_size: 128}
training: {per_device_train_batch_size: 32, max_steps: 800, learning_rate: 3e-4}
