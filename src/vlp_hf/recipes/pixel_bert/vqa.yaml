# Pixel-BERT on VQAv2.
extends: pixel_bert/_paper
task: vqa
output_dir: runs/pixel-bert-vqa
data: {source: vqav2, min_answer_count: 9}
global_batch_size: 256
