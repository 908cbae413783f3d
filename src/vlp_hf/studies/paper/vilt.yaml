extends: paper/_data
title: ViLT's ablation at the paper's scale
stages:
  pretraining:
    extends: vilt/pretraining
    data: {source: $coco, mix: [{source: $visual_genome}, {source: $sbu}, {source: $conceptual_captions}]}
    training: {max_steps: 100000}
  vqa: {extends: vilt/vqa, collator: {randaugment: false}}
  reasoning: {extends: vilt/reasoning, collator: {randaugment: false}}
  retrieval: {extends: vilt/retrieval, collator: {randaugment: false}}
variations:
  100k steps, whole words: {}
  25k steps, tokens: {pretraining: {collator: {whole_words: false}, training: {max_steps: 25000}}}
  50k steps, tokens: {pretraining: {collator: {whole_words: false}, training: {max_steps: 50000}}}
  100k steps, tokens: {pretraining: {collator: {whole_words: false}}}
  With patch prediction: {pretraining: {model: {config: {patch_weight: 1}}}}
  With RandAugment: &augmented
    vqa: {collator: {randaugment: true}}
    reasoning: {collator: {randaugment: true}}
    retrieval: {collator: {randaugment: true}}
  With RandAugment, 200k steps: {<<: *augmented, pretraining: {training: {max_steps: 200000}}}
published: [vilt]
