# ViLT-B/32 on VQAv2, with a total batch of 256.
extends: vilt/_paper
task: vqa
output_dir: runs/vilt-vqa
model: {checkpoint: runs/vilt-pretraining}
data: {source: vqav2, min_answer_count: 9}
collator: {randaugment: true}
optimizer:
  groups:
    - {match: answer_head, lr_scale: 10}
    - {match: answer_head\.norm\.weight, weight_decay: 0.01}  # as in the original
training: {per_device_train_batch_size: 64}
