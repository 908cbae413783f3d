# Each approach starts from the pretrained networks that suit it, so the starts differ as well.
title: The three approaches on real photos
seeds: [42]
paths: {daquar: daquar, flickr8k: flickr8k}
stages:
  vqa: {data: {source: $daquar}}
  retrieval: {data: {source: $flickr8k}}
variations:
  Pixel-BERT:
    vqa: {extends: pixel_bert/small_vqa}
    retrieval: {extends: pixel_bert/small_retrieval}
    captioning: {extends: pixel_bert/small_captioning, data: {source: $flickr8k}}
  VinVL:
    vqa: {extends: vinvl/small_vqa}
    retrieval: {extends: vinvl/small_retrieval}
  ViLT:
    vqa: {extends: vilt/small_vqa}
    retrieval: {extends: vilt/small_retrieval}
ready:
  SigLIP, untrained: google/siglip-base-patch16-224
scoring:
  vqa: {split: test, wrong_images: true}
  retrieval: {split: test, shortlist: 4, batch_size: 128}
  captioning: {split: test}
published: [approaches]
full_size_costs: true
