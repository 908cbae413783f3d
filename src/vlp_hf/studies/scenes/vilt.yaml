extends: scenes/_ablation
title: ViLT's ablation on drawn scenes
stages:
  pretraining: {extends: scenes/vilt}
variations:
  700 steps: {}
  200 steps: {pretraining: {training: {max_steps: 200}}}
  Masked patch prediction: {pretraining: {model: {config: {patch_weight: 1}}}}
  RandAugment: {vqa: {collator: {randaugment: true}}}
  Word pieces: {pretraining: {model: {tokenizer: scenes_in_pieces}}}
  Word pieces, whole words masked: {pretraining: {model: {tokenizer: scenes_in_pieces}, collator: {whole_words: true}}}
published: [vilt]
