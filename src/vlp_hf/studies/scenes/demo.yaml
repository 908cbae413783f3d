# Each model gets about the steps that it needs. scenes/approaches gives them all the same.
extends: scenes/_approaches
title: Visual question answering on drawn scenes
seeds: [0]
stages:
  vqa: {training: {max_steps: 600}}
variations:
  ViLT:
    pretraining: {training: {max_steps: 400}}
  VinVL:
    pretraining: {data: {options: {size: 1000}}, training: {max_steps: 200}}
    vqa: {data: {options: {size: 1000}}, training: {max_steps: 400}}
  "Control: text only":
    vqa: {training: {max_steps: 150}}
