"""Results as PIL images, which a notebook displays and `.save("x.png")` writes."""

from vlp_hf.pictures.heat_maps import draw_heat_map, word_attention
from vlp_hf.pictures.outputs import draw_answers, draw_detections, draw_gallery

__all__ = ["draw_answers", "draw_detections", "draw_gallery", "draw_heat_map", "word_attention"]
