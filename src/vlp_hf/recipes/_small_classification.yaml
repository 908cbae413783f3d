# Learns classes, labels or a score from a table with the columns image, text and label.
extends: _small
task: classification
model:
  config: {classifier_dropout: 0.1}
data: {source: labels.csv, texts_per_image: 2, group_by_shape: false}
optimizer:
  groups:
    - {match: embeddings\.words, frozen: true}
    - {match: visual_embedder|pooler|_head, lr_scale: 10}
training: {per_device_train_batch_size: 16, num_train_epochs: 4, learning_rate: 1e-4}
