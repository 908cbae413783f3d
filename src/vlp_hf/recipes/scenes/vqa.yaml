# Fine-tunes any of the models that are pretrained on the scenes: set model.checkpoint.
extends: scenes/_scenes
task: vqa
output_dir: runs/scenes-vqa
model:
  checkpoint: runs/scenes-vilt
  config: {answer_loss: softmax}  # each question has one answer, and this learns it sooner
data: {texts_per_image: 5}
training: {max_steps: 800, learning_rate: 1.5e-3}
