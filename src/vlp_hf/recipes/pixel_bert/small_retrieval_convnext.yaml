# On a few thousand photos the CNN's features decide the result, and ImageNet-22k gives better ones.
extends: pixel_bert/small_retrieval
output_dir: runs/pixel-bert-small-retrieval-convnext
model:
  config: {backbone: timm/convnext_tiny.fb_in22k, num_negatives: 1}
training: {per_device_train_batch_size: 64, max_steps: 400}
