"""Pixel-BERT, VinVL and ViLT for Hugging Face transformers."""
