# Fine-tunes vinvl/small_pretraining. A short run learns more from masking more than the paper's three tokens.
extends: _small
task: captioning
output_dir: runs/vinvl-small-captioning
model:
  checkpoint: runs/vinvl-small-pretraining
  processor: {max_length: 56, max_tag_length: 16}
data: {source: flickr8k, eval_split: validation, eval_images: 100}
collator: {mask_probability: 0.4, max_masked: 8}
optimizer:
  groups:
    - {match: visual_embedder|_head|words, lr_scale: 3}
training: {per_device_train_batch_size: 48, max_steps: 500, learning_rate: 3e-4}
