# Stage 2 on the drawn scenes: add the attribute head, and tune on the one set that labels everything.
extends: detector/scenes
output_dir: runs/scenes-detector
model: {checkpoint: runs/scenes-detector-boxes}
data:
  sets: {round: null, pointed: null}
  attributes: true
  eval: {source: scenes, options: {size: 200}}
training: {max_steps: 400}
