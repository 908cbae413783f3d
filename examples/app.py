"""The app as a Hub Space. Put this file in a Gradio Space, with vlp_hf's repository in its `requirements.txt`."""

from vlp_hf.commands.app import build_app, launch

MODELS = []  # Hub ids; by default SigLIP and OWL-ViT
PHOTOS = None  # a folder of the Space to search; by default drawn scenes

if __name__ == "__main__":
    launch(build_app(MODELS, PHOTOS))
