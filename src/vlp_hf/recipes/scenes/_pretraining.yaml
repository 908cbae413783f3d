# Masked words alone, and many of them: in so few steps matching stays at chance, and only they teach the shapes.
extends: [scenes/_scenes, scenes/_model]
task: pretraining
model:
  config: {shared_pass: true, match_weight: 0, alignment_weight: 0}
data: {texts_per_image: 4}
collator: {mask_probability: 0.6}
training: {max_steps: 700}
