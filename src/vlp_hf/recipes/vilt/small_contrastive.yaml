# Teaches DINOv2 words with the contrastive loss alone. Only its last blocks move, which keeps what it knows of photos.
extends: [_small, _contrastive_alone]
task: pretraining
output_dir: runs/vilt-small-contrastive
model:
  approach: vilt
  new: {encoder: facebook/dinov2-small}
  config: {image_size: 154, hard_negative_steps: null}
data: {source: flickr8k, eval_split: validation, texts_per_image: 5}
optimizer:
  groups:
    - {match: 'visual_embedder|modalities|layers\.\d\.', frozen: true}
    - {match: text_embeddings|contrastive_head, lr_scale: 20}
training: {per_device_train_batch_size: 160, num_train_epochs: 4, learning_rate: 1.5e-4}
