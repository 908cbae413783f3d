# MiniLM re-ranks, reading SigLIP's view of the whole photo and of nine windows.
extends: _small_retrieval
output_dir: runs/pixel-bert-small-retrieval
model:
  approach: pixel_bert
  new: {encoder: sentence-transformers/all-MiniLM-L6-v2}
