stages:
  boxes: {extends: detector/scenes}
  detector: {extends: detector/scenes_attributes, model: {checkpoint: $boxes}, data: {eval: null}}
  vqa: {extends: scenes/vqa, model: {checkpoint: $pretraining}, data: {eval_split: null}}
variations:
  ViLT:
    pretraining: {extends: scenes/vilt, data: {eval_split: null}}
  Pixel-BERT:
    pretraining: {extends: scenes/pixel_bert, data: {eval_split: null}}
  VinVL:
    pretraining: {extends: scenes/vinvl, model: {processor: {region_source: $detector}}, data: {eval_split: null}}
scoring:
  vqa: {split: test, data_options: {size: 300}}
