# MiniLM reads the question beside SigLIP's view of the whole photo and of nine windows.
extends: _small_vqa
output_dir: runs/pixel-bert-small-vqa
model:
  approach: pixel_bert
  new: {encoder: sentence-transformers/all-MiniLM-L6-v2, dual_encoder: google/siglip-base-patch16-224}
