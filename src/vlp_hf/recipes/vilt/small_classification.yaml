extends: [_small_classification, vilt/_small]
output_dir: runs/vilt-small-classification
model: {new: {dual_encoder: google/siglip-base-patch16-224}}
