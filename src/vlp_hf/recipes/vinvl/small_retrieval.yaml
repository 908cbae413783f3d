extends: [_small_retrieval, vinvl/_small]
output_dir: runs/vinvl-small-retrieval
