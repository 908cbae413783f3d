# CLIP's ViT-B/32 reads BERT's word embeddings. Only its last blocks move, which keeps what it knows of photos.
model:
  approach: vilt
  new:
    encoder: timm/vit_base_patch32_clip_224.openai
    word_embeddings: google-bert/bert-base-uncased
optimizer:
  groups:
    - {match: 'embedd|modalities|layers\.[0-8]\.', frozen: true}
    - {match: pooler|answer_|_head, lr_scale: 7}
