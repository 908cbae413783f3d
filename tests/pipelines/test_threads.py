"""New pipelines, called from many threads at once."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny
import torch

import vlp_hf

THREADS = 8


@pytest.fixture(autouse=True)
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def at_once(work):
    barrier = threading.Barrier(THREADS)

    def call(_):
        barrier.wait()
        return work()

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(call, range(THREADS)))


@pytest.mark.parametrize("approach", tiny.APPROACHES)
def test_first_calls_from_many_threads_answer_as_one_does(approach):
    pipe, image = vlp_hf.pipeline(model=tiny.create(approach, "vqa")[0]), tiny.images()[0]
    assert at_once(lambda: pipe(image, "a [SEP] star")) == [pipe(image, "a [SEP] star")] * THREADS


def test_many_threads_build_one_index(tmp_path):
    for number, image in enumerate(tiny.images()):
        image.save(tmp_path / f"{number}.png")
    pipe = vlp_hf.pipeline("image-text-retrieval", tiny.create("vilt", "retrieval", contrastive_weight=1)[0])

    def search():
        return pipe("a star", tmp_path, shortlist=2, top_k=2, index=tmp_path / "index.safetensors")

    assert at_once(search) == [search()] * THREADS


def test_workers_decode_ahead_and_keep_the_order():
    pipe, threads = vlp_hf.pipeline(model=tiny.create("vilt", "vqa")[0], batch_size=1), set()
    expected, read = pipe(tiny.images(), tiny.TEXTS), pipe.processor.read
    pipe.processor.read = lambda images: threads.add(threading.current_thread()) or read(images)
    assert pipe(tiny.images(), tiny.TEXTS, num_workers=2) == expected
    assert threads - {threading.current_thread()}


def test_threads_take_turns_on_mps():
    pipe, image = vlp_hf.pipeline(model=tiny.create("vinvl", "vqa")[0], device="cpu"), tiny.images()[0]
    expected, source, device = pipe(image, "a star"), pipe.processor.region_source, threading.Lock()

    def enter(*_):
        assert device.acquire(blocking=False), "two threads use the device"

    for network in (pipe.model, source.model):
        network.register_forward_pre_hook(enter)
        network.register_forward_hook(lambda *_: device.release())
    pipe.device, pipe.forward = torch.device("mps"), pipe._forward  # the tensors stay on the CPU
    assert at_once(lambda: pipe(image, "a star", num_workers=1)) == [expected] * THREADS


@pytest.mark.parametrize("option", [{"revision": "other"}, {"device_map": "cpu"}, {"tokenizer": "other"}])
def test_an_option_that_a_loaded_model_would_ignore_is_refused(option):
    with pytest.raises(vlp_hf.InputError, match=min(option)):
        vlp_hf.pipeline(model=tiny.create("vilt", "vqa")[0], **option)
