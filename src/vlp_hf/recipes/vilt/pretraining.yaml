# ViLT-B/32 from ViT, with whole-word masking, matching and word-patch alignment.
extends: vilt/_paper
task: pretraining
output_dir: runs/vilt-pretraining
model: {checkpoint: null, approach: vilt, new: {encoder: google/vit-base-patch32-384}}
data:
  source: coco
  train_split: train+restval
  mix: [{source: visual_genome}, {source: sbu}, {source: conceptual_captions}]
collator: {whole_words: true, randaugment: false}
global_batch_size: 4096
training: {max_steps: 200000, warmup_steps: 2500}  # the authors' code; the paper warms up for 10%
