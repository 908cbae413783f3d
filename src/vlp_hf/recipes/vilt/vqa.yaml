# ViLT-B/32 on VQAv2. It trains on the validation split too, so only the test server can score it.
extends: vilt/_paper
task: vqa
output_dir: runs/vilt-vqa
data: {source: vqav2, train_split: train+validation, eval_split: null, min_answer_count: 9}
optimizer:
  groups:
    - {match: answer_head, lr_scale: 10}
    - {match: answer_head\.norm\.weight, weight_decay: 0.01}  # as in the original
global_batch_size: 256
