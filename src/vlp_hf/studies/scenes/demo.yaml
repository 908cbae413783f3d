# VinVL and the text-only control level off early, so they get fewer steps than in scenes/approaches.
extends: scenes/_approaches
title: Visual question answering on drawn scenes
seeds: [0]
variations:
  VinVL:
    pretraining: {data: {options: {size: 1000}}, training: {max_steps: 200}}
    vqa: {data: {options: {size: 1000}}, training: {max_steps: 400}}
  "Control: text only":
    vqa: {training: {max_steps: 150}}
