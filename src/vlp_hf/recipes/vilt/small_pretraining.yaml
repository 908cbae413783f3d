# A small ViLT from DINOv2, on a few thousand captioned photos such as Flickr8k.
extends: _small
task: pretraining
output_dir: runs/vilt-small-pretraining
model:
  approach: vilt
  new: {encoder: facebook/dinov2-small}
  config: {image_size: 84, shared_pass: true}
data: {source: flickr8k, eval_split: validation}
collator: {whole_words: true, mask_probability: 0.25}
optimizer:
  groups:
    - {match: text_embeddings|modalities|pooler|_head, lr_scale: 10}  # what the ViT does not supply
training: {per_device_train_batch_size: 32, max_steps: 400, learning_rate: 1e-4}
