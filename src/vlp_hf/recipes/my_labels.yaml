# Trains a classifier on a table of your own: set data.source. To go on from a saved model, set model.checkpoint.
extends: pixel_bert/small_classification
output_dir: runs/my-labels
model: {approach: null, new: {approach: pixel_bert}}
