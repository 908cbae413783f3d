# MiniLM reads the text beside SigLIP's view of the whole photo and of nine windows.
extends: _small_classification
output_dir: runs/pixel-bert-small-classification
model:
  approach: pixel_bert
  new: {encoder: sentence-transformers/all-MiniLM-L6-v2, dual_encoder: google/siglip-base-patch16-224}
