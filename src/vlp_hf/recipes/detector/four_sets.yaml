# The paper's pretraining: X152-C4 on four merged sets. Go on with detector/attributes.
# The sets and their sampling are the paper's; docs/detector.md says where the rest comes from.
task: detection
output_dir: runs/detector-four-sets
model:
  backbone: timm/resnext101_32x8d.fb_swsl_ig1b_ft_in1k
  config: {depths: [3, 8, 36, 3]}  # timm has no ResNeXt-152, so this ResNeXt-101 is deepened
data:
  sets:
    visual_genome: {source: data/visual_genome, repeats: 8}
    coco: {source: data/coco, repeats: 8}  # with the stuff annotations in the same folder
    objects365: {source: data/objects365, min_instances: 2000, repeats: 2}
    open_images: {source: data/open_images, min_instances: 2000}
  label_map: data/visual_genome/VG-SGG-dicts-vgoi6-clipped.json
  aliases: data/visual_genome/object_alias.txt
  min_count: 30
  eval: {source: data/coco}
collator: {shortest_edges: [480, 560, 640, 720, 800]}
optimizer:
  groups:
    - {match: ., algorithm: sgd, weight_decay: 1e-4}
    - {match: bias$, lr_scale: 2, weight_decay: 0}
  lr_drops: [0.544, 0.722]  # as the released yaml's 49k and 65k of 90k
  warmup_start: 0.333
training:
  max_steps: 1800000
  per_device_train_batch_size: 2  # 16 images on 8 devices
  learning_rate: 0.01
  warmup_steps: 500
  max_grad_norm: 0
  dataloader_num_workers: 4
  logging_steps: 100
  save_steps: 10000
