"""`vlp-hf app`, in a real browser."""

import base64
import io
import shutil
import sys
import threading

import gradio
import pytest
import tiny
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import vlp_hf
from vlp_hf.commands.app.cards import ShownModel
from vlp_hf_cli import main

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# The browser resolves no name, and so reaches nothing but the app.
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-background-networking"]
MODELS = {"vilt": "vqa", "pixel_bert": "retrieval", "vinvl": "vqa"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The app's folder, and a page in a browser with the app's address."""
    if CHROMIUM is None:
        pytest.skip("Chromium is not on the PATH")
    folder, started = tmp_path_factory.mktemp("app"), []
    for approach, task in MODELS.items():
        for part in tiny.create(approach, task):
            part.save_pretrained(folder / approach)
    (folder / "photos").mkdir()
    for place, image in enumerate(tiny.images()):
        image.save(folder / "photos" / f"{place}.png")
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("GRADIO_TEMP_DIR", str(folder / "gradio"))
        patch.setattr(gradio.Blocks, "block_thread", lambda app: started.append(app))
        assert main(["app", *(str(folder / name) for name in MODELS), "--photos", str(folder / "photos")]) == 0
        (app,) = started
        assert app.local_url.startswith("http://127.0.0.1:") and app.share_url is None
        expect.set_options(timeout=60_000)
        yield folder, playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page(), app.local_url
        app.close()


@pytest.fixture
def folder(site):
    return site[0]


@pytest.fixture
def page(site):
    _, page, url = site
    page.goto(url)
    return page


def upload(page, file):
    page.locator("input[type=file]").first.set_input_files(file)
    expect(page.locator("#preview :is(img, .vlp-message)")).to_be_visible()


def ask(page, question):
    page.get_by_role("textbox", name="Question or description").fill(question)
    page.get_by_role("button", name="Ask", exact=True).click()


def test_answers_are_each_models_own_and_go_when_an_input_changes(page, folder):
    ask(page, "a red circle")
    expect(page.get_by_text("Add a photo first.")).to_be_visible()
    page.get_by_role("button", name="Example 1").click()
    expect(page.locator("#preview img")).to_be_visible()
    ask(page, "a red circle")
    cards = page.locator(".vlp-card")
    expect(cards.locator("h3")).to_have_text(list(MODELS))
    best = vlp_hf.pipeline(model=folder / "vinvl")(folder / "photos" / "0.png", "a red circle")[0]
    expect(cards.last.locator(".vlp-answer").first).to_have_text(f"{best['answer']}{best['score']:.2f}")
    expect(page.get_by_alt_text("Where the words look")).to_have_count(3)
    expect(page.get_by_alt_text("Its regions and tags")).to_have_count(1)

    page.get_by_role("button", name="Example 2").click()
    expect(cards).to_have_count(0)
    page.get_by_label("Word for the heat map").fill("banana")  # which blocks nothing
    ask(page, "a star")
    expect(page.locator(".vlp-time")).to_have_count(3)
    ask(page, "<b>star</b> " * 40)
    expect(page.locator(".vlp-note").first).to_contain_text("<b>star</b>")
    expect(page.locator(".vlp-note").first).to_contain_text("does not fit")


def test_a_late_answer_never_shows_under_a_newer_question(page, folder, monkeypatch):
    started, may_end, may_end_second = threading.Event(), threading.Event(), threading.Event()
    second_started, answer = threading.Event(), ShownModel.answer

    def slowly(model, photos, text, word):
        (started if text == "first" else second_started).set()
        assert (may_end if text == "first" else may_end_second).wait(60)
        card = answer(model, photos, text, word)
        card.note = f"It was asked {text}."
        return card

    monkeypatch.setattr(ShownModel, "answer", slowly)
    upload(page, folder / "photos" / "0.png")
    ask(page, "first")
    while not started.is_set():
        page.wait_for_timeout(50)
    ask(page, "second")
    may_end.set()
    assert second_started.wait(60)
    page.wait_for_timeout(500)  # for the first reply to arrive
    assert page.locator(".vlp-card").count() == 0
    may_end_second.set()
    expect(page.locator(".vlp-note").first).to_have_text("It was asked second.")


@pytest.mark.parametrize("content", [b"words", b""])
def test_a_file_that_is_no_photo_gets_a_message_without_the_servers_path(content, page, folder):
    (folder / "notes.png").write_bytes(content)
    upload(page, folder / "notes.png")
    ask(page, "a star")
    message = page.locator("#results .vlp-message")
    expect(message).to_contain_text("notes.png")
    assert "/" not in message.inner_text()


def test_a_transparent_picture_is_previewed_on_white(page, folder):
    Image.new("RGBA", (32, 32)).save(folder / "clear.png")
    upload(page, folder / "clear.png")
    content = base64.b64decode(page.locator("#preview img").get_attribute("src").partition(",")[2])
    assert Image.open(io.BytesIO(content)).getpixel((0, 0)) == (255, 255, 255)


def test_a_folder_is_searched(page, folder):
    page.get_by_role("tab", name="Search a folder").click()
    page.get_by_label("What to look for").fill("a star")
    page.get_by_role("button", name="Search", exact=True).click()
    found = vlp_hf.pipeline("image-text-retrieval", folder / "pixel_bert")("a star", folder / "photos")
    expect(page.locator("#found figcaption")).to_contain_text([each["image"][-5:] for each in found])


def test_without_gradio_the_command_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gradio", None)
    for name in ("vlp_hf.commands.app", "vlp_hf.commands.app.page"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    assert main(["app", "model"]) == 1
    assert "pip install '.[app]'" in capsys.readouterr().err
