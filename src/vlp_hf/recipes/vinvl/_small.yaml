# MiniLM reads OWL-ViT's regions and tags, with SigLIP's view of each region and of the whole photo.
model:
  approach: vinvl
  new:
    encoder: sentence-transformers/all-MiniLM-L6-v2
    dual_encoder: google/siglip-base-patch16-224
    processor:
      max_length: 48
      tags_give_way: true
      region_source: {name: google/owlvit-base-patch32, min_detections: 24, max_detections: 24}
