# As in the paper, detectors are compared without pretraining. Each is trained once, and serves all seeds.
extends: scenes/_ablation
title: VinVL's ablations on drawn scenes
stages:
  boxes: {extends: detector/scenes, training: {seed: 0}}
  detector: {extends: detector/scenes_attributes, model: {checkpoint: $boxes}, data: {eval: null}, training: {seed: 0}}
  pretraining:
    extends: scenes/vinvl
    model: {config: {match_weight: 1}, processor: {region_source: $detector}}
    data: {options: {size: 1000}}
    collator: {mask_probability: 0.3}
    training: {max_steps: 300}
  vqa:
    extends: [scenes/vqa, scenes/_model]
    model: {checkpoint: null, approach: vinvl, processor: {region_source: $detector}}
variations:
  No pretraining: {}
  OSCAR:
    pretraining: {model: {config: {num_match_classes: 2}}}
    vqa: &pretrained {extends: scenes/vqa, model: {checkpoint: $pretraining}}
  OSCAR+: {vqa: *pretrained}
  FPN:
    boxes:
      model: {config: {use_fpn: true, fpn_channels: 32, fpn_head_size: 128, anchor_sizes: [12, 24, 40, 64, 96]}}
    detector:
      model: {config: {anchor_sizes: [12, 24, 40, 64, 96], fpn_proposals: 16}}
  One detection set: {boxes: {data: {sets: {round: null, pointed: null}}}}
  No attributes: {detector: {data: {attributes: false}}}
  One class, no attributes:
    boxes: {data: &one {aliases: {disc: shape, circle: shape, square: shape, triangle: shape, cross: shape, star: shape}}}
    detector: {data: {<<: *one, attributes: false}}
  ImageNet grid:
    vqa: {model: {processor: {region_source: {name: timm/resnet18.a1_in1k, shortest_edge: 96, longest_edge: 96}}}}
controls_from: OSCAR+
published: [vinvl]
