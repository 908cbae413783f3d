extends: [_small_classification, vinvl/_small]
output_dir: runs/vinvl-small-classification
