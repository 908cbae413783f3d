# VinVL-large on COCO retrieval.
extends: vinvl/retrieval
output_dir: runs/vinvl-large-retrieval
model: {checkpoint: runs/vinvl-large-pretraining}
training: {learning_rate: 7.5e-6}
