# As in the paper, R50 detectors are compared without pretraining. Their sets lie where detector/four_sets says.
extends: paper/_data
title: VinVL's ablations at the paper's scale
stages:
  boxes: {extends: detector/four_sets, model: {backbone: timm/resnet50.tv_in1k, config: {depths: [3, 4, 6, 3]}}}
  detector: {extends: detector/attributes, model: {checkpoint: $boxes, config: {depths: [3, 4, 6, 3]}}}
  pretraining:
    extends: vinvl/pretraining
    model: {processor: {region_source: $detector}}
    data:
      source: $coco
      train_split: train+restval
      mix: [{source: $sbu}, {source: $conceptual_captions}]
  vqa:
    extends: vinvl/vqa
    model: {checkpoint: null, approach: vinvl, new: {encoder: google-bert/bert-base-uncased}, processor: {region_source: $detector}}
    data: {min_answer_count: 9}
variations:
  No pretraining: {}
  OSCAR:
    pretraining: {model: {config: {num_match_classes: 2}}}
    vqa: &pretrained {model: {checkpoint: $pretraining}}
  OSCAR+: {vqa: *pretrained}
  FPN:
    boxes: {model: {config: {use_fpn: true, size_divisor: 32, pooler_resolution: 7, pooler_sampling_ratio: 2}}}
  Visual Genome alone:
    boxes: &alone {data: {sets: {coco: null, objects365: null, open_images: null}, eval: null}, training: {max_steps: 180000}}
  Visual Genome, no attributes: {boxes: *alone, detector: {data: {attributes: false}}}
  Visual Genome, common classes only:
    boxes: {<<: *alone, data: {sets: {coco: null, objects365: null, open_images: null}, eval: null, label_map: null, min_count: 1000}}
    detector: {data: {attributes: false, label_map: null, min_count: 1000}}
  ImageNet grid: {vqa: {model: {processor: {region_source: timm/resnet50.tv_in1k, max_regions: 273}}}}
controls_from: OSCAR+
published: [vinvl]
