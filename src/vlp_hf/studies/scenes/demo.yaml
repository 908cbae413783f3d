extends: scenes/_approaches
title: Visual question answering on drawn scenes
seeds: [0]
