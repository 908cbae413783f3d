# Each approach starts from the best small pretrained networks that suit it, so the starts differ as well.
title: The three approaches on real photos
seeds: [42]
paths: {flickr8k: flickr8k, vqav2: vqav2}
stages:
  pretraining: {data: {source: $flickr8k}}
  retrieval: {model: {checkpoint: $pretraining}, data: {source: $flickr8k}}
  vqa: {extends: _small_vqa, model: {checkpoint: $pretraining}, data: {source: $vqav2}}
variations:
  ViLT:
    pretraining: {extends: vilt/small_contrastive}
    retrieval: {extends: vilt/small_retrieval}
    vqa:
      optimizer:
        groups:
          - {match: 'embedd|modalities|layers\.\d\.', frozen: true}
          - {match: pooler|answer_head, lr_scale: 20}
  Pixel-BERT:
    pretraining: {extends: pixel_bert/small_contrastive}
    retrieval: {extends: pixel_bert/small_reranking}
  VinVL:
    pretraining: {extends: vinvl/small_pretraining}
    retrieval: {extends: vinvl/small_retrieval}
controls_from: Pixel-BERT
scoring:
  retrieval: {split: test, shortlist: 4, batch_size: 128}
  vqa: {split: validation}
published: [approaches]
full_size_costs: true
