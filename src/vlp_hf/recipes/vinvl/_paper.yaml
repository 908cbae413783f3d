# These read the released features. For raw images, name a detector in model.processor.region_source.
extends: ../_paper.yaml
model: {checkpoint: runs/vinvl-pretraining}
training: {per_device_train_batch_size: 64, weight_decay: 0.05, max_grad_norm: 1}
