extends: scenes/_approaches
title: The three approaches on drawn scenes
stages:
  reasoning: {extends: scenes/reasoning, model: {checkpoint: $vqa}, data: {eval_split: null}}
  retrieval: {extends: scenes/retrieval, model: {checkpoint: $pretraining}, data: {eval_split: null}}
  captioning: {extends: scenes/captioning, model: {checkpoint: $pretraining}, data: {eval_split: null}}
variations:
  Pixel-BERT:  # with two images a row, the CNN would take most of the time
    reasoning: {model: {config: {freeze_backbone: true}}}
scoring:
  reasoning: {split: test, data_options: {size: 300}}
  retrieval: {split: test, data_options: {size: 150}, shortlist: 16}
  captioning: {split: test, data_options: {size: 150}}
published: [approaches]
