# Fine-tunes a small pretrained model on a few thousand questions: set model.checkpoint.
extends: _small
task: vqa
data: {source: vqav2, min_answer_count: 20, texts_per_image: 2}
optimizer:
  groups:
    - {match: pooler|answer_head, lr_scale: 20}
training: {per_device_train_batch_size: 32, num_train_epochs: 3, learning_rate: 1e-4}
