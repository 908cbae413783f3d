# OSCAR+ from BERT-large.
extends: vinvl/pretraining
output_dir: runs/vinvl-large-pretraining
model: {new: {encoder: google-bert/bert-large-uncased}}
training: {per_device_train_batch_size: 64, learning_rate: 3e-5}
