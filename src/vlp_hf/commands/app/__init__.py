"""A page on which several models look at one photo side by side, and search a folder."""

from vlp_hf.errors import InputError

try:
    from vlp_hf.commands.app.page import build_app, launch
except ModuleNotFoundError as error:
    if error.name != "gradio":
        raise
    raise InputError("The app needs Gradio. In a clone of vlp_hf, run: pip install '.[app]'") from error

__all__ = ["build_app", "launch"]
