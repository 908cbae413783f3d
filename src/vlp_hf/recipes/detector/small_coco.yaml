# ResNet-18 C4 on a few hundred small COCO photos, in minutes on a CPU. Point both sources at your copy.
task: detection
output_dir: runs/small-coco-detector
model:
  backbone: timm/resnet18.a1_in1k
  config:
    anchor_sizes: [16, 32, 64, 128]
    pooler_resolution: 7
    proposals_after_nms: 50
    train_proposals_after_nms: 300
    train_regions_per_image: 32
    regress_boxes: true
  processor: {shortest_edge: 256, longest_edge: 400}
data:
  sets:
    coco: {source: data/coco}
  eval: {source: data/coco}
collator: {shortest_edges: [224, 256, 288]}
optimizer:
  groups:
    - {match: '^model\.', lr_scale: 0.1}  # the pretrained ResNet
training:
  max_steps: 600
  per_device_train_batch_size: 4
  learning_rate: 2e-3
  warmup_steps: 0.1
  weight_decay: 0.01
  bf16: auto
  save_steps: 0.25
