# Fine-tunes vilt/small_pretraining on a few thousand questions.
extends: _small
task: vqa
output_dir: runs/vilt-small-vqa
model: {checkpoint: runs/vilt-small-pretraining}
data: {source: vqav2, eval_split: validation, min_answer_count: 20}
optimizer:
  groups:
    - {match: text_embeddings|answer_head, lr_scale: 20}
training: {per_device_train_batch_size: 32, num_train_epochs: 4, learning_rate: 1e-4}
