# On a few thousand captioned photos, such as Flickr8k, the contrastive loss learns far faster than ranking alone.
extends: _small
task: retrieval
model:
  config: {contrastive_weight: 1.0, num_negatives: 2, num_hard_negatives: null, hard_negative_steps: 500}
data: {source: flickr8k, eval_split: validation}
evaluation: {batch_size: 128, shortlist: 16, rerank_weight: tune}
