"""`vlp-hf app`, in a real browser."""

import re
import shutil
import sys

import gradio
import pytest
import tiny
from playwright.sync_api import expect, sync_playwright

import vlp_hf
from vlp_hf_cli import main

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# The browser resolves no name, and so reaches nothing but the app.
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-background-networking"]
MODELS = ["vilt", "pixel_bert", "vinvl"]


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
def test_a_person_drops_a_photo_asks_and_sees_every_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path / "gradio"))
    for approach in MODELS:
        for part in tiny.create(approach, "vqa"):
            part.save_pretrained(approach)
    tiny.images()[0].save("photo.png")
    started = []
    monkeypatch.setattr(gradio.Blocks, "block_thread", lambda app: started.append(app))
    assert main(["app", *MODELS]) == 0
    (app,) = started
    try:
        assert app.local_url.startswith("http://127.0.0.1:") and app.share_url is None
        with sync_playwright() as playwright:
            use(playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page(), app.local_url)
    finally:
        app.close()


def use(page, url):
    expect.set_options(timeout=60_000)
    page.goto(url)
    ask = page.get_by_role("button", name="Ask")
    ask.click()
    expect(page.get_by_text("Add a photo first.")).to_be_visible()

    page.locator("input[type=file]").first.set_input_files("photo.png")
    expect(page.locator("img[src*='photo.png']")).to_be_visible()
    page.get_by_role("textbox", name="Question", exact=True).fill("a red circle")
    ask.click()
    expect(page.locator(".heat-map img")).to_have_count(len(MODELS))
    for place, name in enumerate(MODELS):
        best = vlp_hf.pipeline(model=name)("photo.png", "a red circle")[0]["answer"]
        expect(page.locator(".answers h2").nth(place)).to_have_text(best)
        expect(page.get_by_label("Time").nth(place)).to_have_value(re.compile(r"\d+ ms"))

    page.get_by_label("Words for the heat map").fill("<b>star</b>")
    ask.click()
    expect(page.get_by_text("got '<b>star</b>'")).to_be_visible()


def test_without_gradio_the_command_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gradio", None)
    monkeypatch.delitem(sys.modules, "vlp_hf.commands.app", raising=False)
    assert main(["app", "model"]) == 1
    assert "pip install '.[app]'" in capsys.readouterr().err
