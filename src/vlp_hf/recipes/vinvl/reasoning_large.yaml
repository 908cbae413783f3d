# VinVL-large on NLVR2. The published batch is 24 a device; one device is assumed.
extends: vinvl/reasoning
output_dir: runs/vinvl-large-reasoning
model: {checkpoint: runs/vinvl-large-pretraining, config: {reasoning_hidden_scale: 2}}
global_batch_size: 24
training: {warmup_steps: 5000}
