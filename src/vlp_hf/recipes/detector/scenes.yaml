# Stage 1 on the drawn scenes: boxes only, from three sets that label one world with different vocabularies.
# Nothing is downloaded. Go on with detector/scenes_attributes.
task: detection
output_dir: runs/scenes-detector-boxes
model:
  config:
    block: basic
    depths: [1, 1, 1, 1]
    stem_channels: 16
    res2_channels: 16
    anchor_sizes: [24, 40]
    aspect_ratios: [1.0]
    pooler_resolution: 6
    label_embedding_size: 8
    attribute_hidden_size: 64
    proposals_after_nms: 16
    train_proposals_after_nms: 12
    train_regions_per_image: 12
    # Extraction: one region an object.
    nms_filter: 2
    nms_threshold: 0.3
    regress_boxes: true
    score_threshold: 0.5
    min_detections: 1
  processor: {shortest_edge: 96, longest_edge: 96}
data:
  sets:
    full: {source: scenes, options: {size: 600}, min_instances: 200}  # stars are rare
    round: {source: scenes, options: {size: 200, seed: 1, shapes: [circle, square], aliases: {circle: disc}}}
    pointed: {source: scenes, options: {size: 200, seed: 2, shapes: [triangle, cross, star]}, min_instances: 80}
  aliases: {disc: circle}
training:
  max_steps: 300
  per_device_train_batch_size: 8
  learning_rate: 3e-3
  warmup_steps: 0.1
  adam_beta2: 0.98
  save_strategy: "no"
