extends: paper/_data
title: Pixel-BERT's ablation at the paper's scale
stages:
  pretraining: {extends: pixel_bert/pretraining, data: {source: $coco, mix: [{source: $visual_genome}]}}
  vqa: {extends: pixel_bert/vqa}
  reasoning: {extends: pixel_bert/reasoning}
  retrieval: {extends: pixel_bert/retrieval}
variations:
  Both losses, 100 sampled pixels: {}
  No sampling: {pretraining: {model: {config: {max_visual_tokens: null}}}}
  No matching loss: {pretraining: {model: {config: {match_weight: 0}}}}
  No masked words: {pretraining: {model: {config: {mlm_weight: 0}}}}
published: [pixel_bert]
