extends: [_small_vqa, vinvl/_small]
output_dir: runs/vinvl-small-vqa
