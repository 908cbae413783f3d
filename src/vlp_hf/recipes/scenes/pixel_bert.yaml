extends: [scenes/_pretraining, scenes/_pixel_bert]
output_dir: runs/scenes-pixel-bert
