extends: [_small_vqa, vilt/_small]
output_dir: runs/vilt-small-vqa
model: {new: {config: {image_size: 96}}}
training: {num_train_epochs: 3}
