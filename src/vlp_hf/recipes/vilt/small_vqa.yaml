extends: [_small_vqa, vilt/_small]
output_dir: runs/vilt-small-vqa
model: {new: {config: {image_size: 128}}}
