"""The page. Its results always belong to the inputs on the screen."""

import base64
import io
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any

import gradio as gr
import jinja2
from PIL import Image

from vlp_hf.checkpoints.releases import default_model
from vlp_hf.commands.app.cards import Card, ShownModel
from vlp_hf.data import load_dataset
from vlp_hf.errors import InputError
from vlp_hf.pictures.layout import fitted
from vlp_hf.processing.images import image_files, read_image

_NUM_EXAMPLES = 3
_MAX_SIDE = 512
_MAX_BYTES = 50_000_000
_INTRODUCTION = """# Vision and language, side by side
Add a photo, and type a question or a description. Each model shows its best answers, with scores from 0 to 1, and the
time that it took. A heat map lights the parts of the photo that the words attend to. It does not explain the answer."""

# These run in the browser. A reply carries the key of the inputs that it answers, and is shown only while they stand.
_KEY = "JSON.stringify(inputs.map(input => input?.path ?? input ?? null))"
_WITH_KEY = f"(_, ...inputs) => [{_KEY}, ...inputs]"
_SHOW_IF_CURRENT = f"""(reply, ...inputs) => {{
    const [key, html] = JSON.parse(reply || "[]");
    return key === {_KEY} ? html : "";
}}"""


def build_app(names: Sequence[str] = (), photos: str | PathLike[str] | None = None, **options: Any) -> gr.Blocks:
    """The page for these models, by default those that need no training. `options` go to `pipeline`.

    `photos` is a folder to search, whose first pictures are the examples. By default those are drawn scenes.
    """
    if photos is not None and not Path(photos).is_dir():
        raise InputError(f"{photos} is not a folder.")
    names = names or [str(default_model(task)) for task in ("image-text-retrieval", "object-detection")]
    models = [ShownModel(name, **options) for name in names]
    titles = [model.name for model in models]
    for model, name in zip(models, names, strict=True):
        if titles.count(model.name) > 1:
            model.name = "/".join(Path(name).parts[-2:])
    folder = Path(_drawn_scenes().name if photos is None else photos)
    with gr.Blocks(title="vlp_hf", analytics_enabled=False, delete_cache=(3600, 3600)) as app:
        gr.Markdown(_INTRODUCTION)
        with gr.Tab("Ask about a photo"):
            _ask_tab(models, image_files(folder)[:_NUM_EXAMPLES])
        if searchers := [model for model in models if model.searches]:
            with gr.Tab("Search a folder"):
                _search_tab(searchers, folder, is_drawn=photos is None)
    return app


def launch(app: gr.Blocks, **options: Any) -> None:
    """Serve the page, with no sharing. An upload somewhat over our own limit still gets our message."""
    app.launch(share=False, max_file_size=4 * _MAX_BYTES, footer_links=[], **options)


def _ask_tab(models: list[ShownModel], examples: list[Path]) -> None:
    count = max(model.num_images for model in models)
    with gr.Row():
        with gr.Column(min_width=260):
            # Files, as Gradio's own image input fails without a word on what Pillow cannot read.
            files = [gr.File(label=f"Photo {n + 1}" if count > 1 else "Photo", height=130) for n in range(count)]
            preview = gr.HTML(elem_id="preview", padding=False)
        with gr.Column(min_width=260):
            text = gr.Textbox(label="Question or description", placeholder="What color is the circle?")
            word = gr.Dropdown([], value=None, label="Word for the heat map", allow_custom_value=True)
            button = gr.Button("Ask", variant="primary")
            with gr.Row():
                for number, example in enumerate(examples, 1):
                    choose = gr.Button(f"Example {number}", size="sm", min_width=80)
                    choose.click(_example(example), None, [files[0], text], show_progress="hidden")

    def ask(typed: str, chosen: str | None, *paths: str | None) -> list[Card]:
        if not (photos := _read(paths)):
            raise InputError("Add a photo first.")
        return [model.answer(photos, typed, chosen if chosen in _words_of(typed) else None) for model in models]

    def show_photos(*paths: str | None) -> list[Card]:
        return [Card("", pictures=[("As the models see it", photo) for photo in _read(paths)])]

    results = gr.HTML(elem_id="results", padding=False)
    _keep_current([button.click, text.submit], ask, [text, word, *files], results)
    _keep_current([file.change for file in files], show_photos, [*files], preview)
    text.change(_offer_words, text, word, trigger_mode="always_last", show_progress="hidden")
    text.input(None, None, word, js="() => null")


def _search_tab(models: list[ShownModel], folder: Path, is_drawn: bool) -> None:
    place = "some drawn scenes. To search your own photos, start the app with `--photos`" if is_drawn else "the folder"
    gr.Markdown(f"This searches {place}. Each model's best match comes first, with its score.")
    text = gr.Textbox(label="What to look for", placeholder="a red circle")
    button = gr.Button("Search", variant="primary")

    def search(typed: str) -> list[Card]:
        if not typed.strip():
            raise InputError("Type what to look for.")
        try:
            return [model.search(folder, typed) for model in models]
        except InputError as error:
            raise InputError(str(error).replace(str(folder), "the folder")) from error

    _keep_current([button.click, text.submit], search, [text], gr.HTML(elem_id="found", padding=False))


def _keep_current(triggers: list[Any], work: Callable[..., list[Card]], inputs: list[Any], output: gr.HTML) -> None:
    """Show the cards that `work` gives, or its error, for as long as `inputs` are those that it was given."""
    key, reply = gr.Textbox(visible="hidden"), gr.Textbox(visible="hidden")

    def respond(given_key: str, *values: Any) -> str:
        try:
            cards, message = work(*values), ""
        except InputError as error:
            cards, message = [], str(error)
        return json.dumps([given_key, _template().render(cards=cards, message=message, data_url=_data_url)])

    gr.on(triggers, respond, [key, *inputs], reply, js=_WITH_KEY, trigger_mode="multiple", show_progress_on=output)
    gr.on([reply.change, *(each.change for each in inputs)], None, [reply, *inputs], output, js=_SHOW_IF_CURRENT)


def _read(paths: Sequence[str | None]) -> list[Image.Image]:
    """Errors name the uploaded file, and not its place on the server."""
    files = [Path(path) for path in paths if path]
    for file in files:
        if not 0 < file.stat().st_size <= _MAX_BYTES:
            raise InputError(f"{file.name} is empty, or over {_MAX_BYTES // 10**6} MB. Choose another photo.")
    return [read_image({"bytes": file.read_bytes(), "path": file.name}) for file in files]


def _offer_words(text: str) -> Any:
    return gr.update(choices=_words_of(text))


def _words_of(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\w+", text)))


def _example(file: Path) -> Callable[[], tuple[str, Any]]:
    def choose() -> tuple[str, Any]:
        # Gradio serves only files from the temporary folder, and from a few others.
        copy = shutil.copy(file, _examples_folder().name)
        question = file.with_suffix(".txt")
        return copy, question.read_text("utf-8") if file.parent == Path(_drawn_scenes().name) else gr.skip()

    return choose


@cache
def _examples_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@cache
def _drawn_scenes() -> tempfile.TemporaryDirectory[str]:
    """A folder of pictures, each with a question in a text file beside it."""
    folder = tempfile.TemporaryDirectory()
    rows = {row["image_id"]: row for row in load_dataset("scenes", "vqa", "test", size=24)}
    for number, row in enumerate(rows.values(), 1):
        row["image"].save(Path(folder.name, f"scene-{number:02}.png"))
        Path(folder.name, f"scene-{number:02}.txt").write_text(row["question"], "utf-8")
    return folder


@cache
def _template() -> jinja2.Template:
    source = resources.files(__package__).joinpath("cards.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)


def _data_url(picture: Image.Image) -> str:
    file = io.BytesIO()
    fitted(picture, _MAX_SIDE).save(file, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
