# Learns to answer from a few thousand questions. The head knows its answers by their names, which makes it look.
extends: _small
task: vqa
model:
  new:
    config: {answers_by_name: true, answer_loss: softmax, answer_hidden_scale: 0}
  config: {classifier_dropout: 0.1}
data: {source: vqav2, texts_per_image: 2, group_by_shape: false}
optimizer:
  groups:
    - {match: embeddings\.words, frozen: true}
    - {match: visual_embedder|pooler|answer_, lr_scale: 7}
training: {per_device_train_batch_size: 32, num_train_epochs: 4, learning_rate: 1e-4}
