# VinVL on COCO: the cross-entropy stage. The paper's scores come after a further, self-critical one.
extends: vinvl/_paper
task: captioning
output_dir: runs/vinvl-captioning
model:
  processor: {max_length: 70, max_tag_length: 30, max_regions: 50}
data: {source: vinvl_captioning}
optimizer:
  groups:
    - {match: text_embeddings\.words, frozen: true}
global_batch_size: 512
training: {num_train_epochs: 60, learning_rate: 3e-5}
