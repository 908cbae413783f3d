# Scores are on validation data, as the test sets' answers are not public. Retrieval ranks COCO's 5K test photos.
seeds: [0]
paths:
  coco: coco
  vqav2: vqav2
  nlvr2: nlvr2
  visual_genome: visual_genome
  sbu: sbu
  conceptual_captions: conceptual_captions
stages:
  vqa: {model: {checkpoint: $pretraining}, data: {source: $vqav2, train_split: train, eval_split: null}}
  reasoning: {model: {checkpoint: $pretraining}, data: {source: $nlvr2}}
  retrieval: {model: {checkpoint: $pretraining}, data: {source: $coco, train_split: train+restval, eval_images: 1000}}
scoring:
  retrieval: {split: test}
