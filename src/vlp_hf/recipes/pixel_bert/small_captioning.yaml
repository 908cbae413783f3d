# MiniLM learns to write from SigLIP's windows. A short run learns more from masking more than the paper's three tokens.
extends: _small
task: captioning
output_dir: runs/pixel-bert-small-captioning
model:
  approach: pixel_bert
  new: {encoder: sentence-transformers/all-MiniLM-L6-v2, dual_encoder: google/siglip-base-patch16-224}
data: {source: flickr8k, eval_split: validation, eval_images: 100, texts_per_image: 5, group_by_shape: false}
collator: {mask_probability: 0.4, max_masked: 8}
optimizer:
  groups:
    - {match: visual_embedder|_head|words, lr_scale: 3}
training: {per_device_train_batch_size: 60, num_train_epochs: 3, learning_rate: 4e-4}
