extends: [_small_retrieval, vilt/_small]
output_dir: runs/vilt-small-retrieval
