# VinVL on COCO, classifying each true pair and one false one.
extends: vinvl/_paper
task: retrieval
output_dir: runs/vinvl-retrieval
model:
  processor: {max_length: 70, max_regions: 70, tags_give_way: true}
data: {source: vinvl_retrieval, eval_images: 1000}
global_batch_size: 128
training: {per_device_train_batch_size: 16, num_train_epochs: 30, learning_rate: 2e-5}
