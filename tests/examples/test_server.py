"""The example server, under load on loopback."""

import io
import json
import runpy
import socket
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tiny
import uvicorn

import vlp_hf

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "server.py"))


def post(port, body):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}/answer?question=a+star", body, timeout=60) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        return error.code


def test_concurrent_requests_share_batches_and_a_bad_one_fails_alone(tmp_path):
    pipe, sizes, photos = vlp_hf.pipeline(model=tiny.create("vilt", "vqa")[0], device="cpu"), [], []
    for image in tiny.images():
        image.save(file := io.BytesIO(), "PNG")
        photos.append(file.getvalue())
    (tmp_path / "photo.png").write_bytes(photos[0])
    bad = [photos[0][:100], str(tmp_path / "photo.png").encode(), bytes(EXAMPLE["MAX_BYTES"] + 1)]
    app = EXAMPLE["build_server"](lambda items: sizes.append(len(items)) or pipe(items))
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with ThreadPoolExecutor(32) as pool:
                replies = list(pool.map(lambda body: post(port, body), bad + photos * 16))
        finally:
            server.should_exit = True
            thread.join()
    assert replies[:3] == [400, 400, 413] and max(sizes) > 1
    expected = [best["score"] for best, *_ in pipe(photos, "a star")] * 16
    assert [best["score"] for best, *_ in replies[3:]] == pytest.approx(expected, abs=1e-4)
