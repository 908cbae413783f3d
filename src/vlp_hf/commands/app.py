"""A page on which several models answer one question side by side."""

import html
import time
from collections.abc import Sequence
from typing import Any

from vlp_hf.errors import InputError
from vlp_hf.pictures import draw_heat_map
from vlp_hf.pictures.outputs import name_of
from vlp_hf.pipelines import pipeline

try:
    import gradio as gr
except ModuleNotFoundError as error:
    raise InputError("The app needs Gradio. In a clone of vlp_hf, run: pip install '.[app]'") from error

_TASKS = ("visual-question-answering", "image-text-matching", "image-captioning")


def build_app(names: Sequence[str], **options: Any) -> gr.Blocks:
    """The page for these models. `options` go to `pipeline`."""
    pipes = [pipeline(model=name, **options) for name in names]
    for name, pipe in zip(names, pipes, strict=True):
        if pipe.task not in _TASKS:
            raise InputError(f"{name} is a model for {pipe.task}. The app shows {', '.join(_TASKS)}.")

    def ask(photo: Any, question: str, words: str) -> list[Any]:
        try:
            if photo is None:
                raise InputError("Add a photo first.")
            return [output for pipe in pipes for output in _respond(pipe, photo, question, words.strip() or None)]
        except InputError as error:
            # Gradio shows this message as HTML, and it may quote the user.
            raise gr.Error(html.escape(str(error)), print_exception=False) from error

    with gr.Blocks(title="vlp_hf", analytics_enabled=False, delete_cache=(3600, 3600)) as app:
        with gr.Row():
            photo = gr.Image(label="Photo", type="pil", image_mode=None, sources=["upload", "clipboard"], height=260)
            with gr.Column():
                question = gr.Textbox(label="Question", placeholder="What color is the circle?")
                words = gr.Textbox(label="Words for the heat map", placeholder="By default, the whole question")
                button = gr.Button("Ask", variant="primary")
        outputs: list[Any] = []
        with gr.Row():
            for name, pipe in zip(names, pipes, strict=True):
                with gr.Column(min_width=240):
                    gr.Textbox(name, label=type(pipe.model).__name__, interactive=False)
                    outputs += [
                        gr.Label(label="Answers", elem_classes="answers"),
                        gr.Image(
                            show_label=False,
                            format="png",
                            buttons=[],
                            interactive=False,
                            elem_classes="heat-map",
                            height=300,
                        ),
                        gr.Textbox(label="Time", interactive=False),
                    ]
        gr.on([button.click, question.submit, words.submit], ask, [photo, question, words], outputs)
    return app


def _respond(pipe: Any, photo: Any, question: str, words: str | None) -> tuple[dict[str, float], Any, str]:
    """Scores by answer, a heat map, and the time of the answer alone."""
    reads_text = len(pipe.fields) > 1
    if reads_text and not question.strip():
        raise InputError("Type a question first.")
    start = time.perf_counter()
    results = pipe(photo, question) if reads_text else pipe(photo)
    seconds = time.perf_counter() - start
    scores = {name_of(each): each["score"] for each in (results if isinstance(results, list) else [results])}
    text = question if question.strip() else next(iter(scores))
    heat_map = draw_heat_map(pipe.model, photo, text, words, pipe.processor) if text else None
    return scores, heat_map, f"{seconds * 1000:.0f} ms"
