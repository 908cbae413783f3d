extends: scenes/_ablation
title: Pixel-BERT's ablation on drawn scenes
stages:
  pretraining: {extends: scenes/pixel_bert}
variations:
  Masked words: {}
  Masked words, sampling 3 of the 4 cells: {pretraining: {model: {config: {max_visual_tokens: 3}}}}
  Masked words and matching: {pretraining: {model: {config: {match_weight: 1}}}}
  Matching: {pretraining: {model: {config: {match_weight: 1, mlm_weight: 0}}}}
  No pretraining: {vqa: {extends: [scenes/vqa, scenes/_pixel_bert], model: {checkpoint: null}}}
published: [pixel_bert]
