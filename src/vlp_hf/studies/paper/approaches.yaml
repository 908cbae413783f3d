# All three pretrain on the same pairs, which in the papers they do not. `detector` is a converted X152-C4.
extends: paper/_data
title: The three approaches at the papers' scale
paths: {detector: vinvl-x152-c4}
stages:
  pretraining:
    data:
      source: $coco
      train_split: train+restval
      mix: [{source: $visual_genome}, {source: $sbu}, {source: $conceptual_captions}]
variations:
  ViLT-B/32:
    pretraining: {extends: vilt/pretraining}
    vqa: {extends: vilt/vqa}
    reasoning: {extends: vilt/reasoning}
    retrieval: {extends: vilt/retrieval}
  Pixel-BERT R50:
    pretraining: {extends: pixel_bert/pretraining}
    vqa: {extends: pixel_bert/vqa}
    reasoning: {extends: pixel_bert/reasoning}
    retrieval: {extends: pixel_bert/retrieval}
  VinVL base:
    pretraining: {extends: vinvl/pretraining, model: {processor: {region_source: $detector}}}
    vqa: {extends: vinvl/vqa, data: {min_answer_count: 9}}
    reasoning: {extends: vinvl/reasoning}
    retrieval: {extends: vinvl/retrieval}
published: [approaches]
