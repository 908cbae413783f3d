# Fine-tunes the released VQA model on a table of your own: set data.source. Answers that it knows keep their weights.
# To start from another model of any approach, set model.checkpoint.
task: vqa
output_dir: runs/my-questions
model: {checkpoint: dandelin/vilt-b32-finetuned-vqa}
data: {source: questions.csv}
optimizer:
  groups:
    - {match: answer_head, lr_scale: 20}
training:
  per_device_train_batch_size: 16
  num_train_epochs: 10
  learning_rate: 5e-5
  warmup_steps: 0.1
  save_steps: 0.25
  bf16: auto
