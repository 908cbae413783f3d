# Pretraining as CLIP does it, with no objective that reads a text and an image together.
model:
  config: {contrastive_weight: 1, mlm_weight: 0, match_weight: 0, alignment_weight: 0, patch_weight: 0}
