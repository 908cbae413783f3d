"""The accelerator paths. The meta device stands in where it can, as it holds no values to wait for."""

import runpy

import pytest
import tiny
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import vlp_hf
from vlp_hf.data import load_dataset
from vlp_hf.evaluation.rows import Rows, with_regions
from vlp_hf.modeling import attention, operations
from vlp_hf.pipelines.base import FusionPipeline

every_approach = pytest.mark.parametrize("approach", tiny.APPROACHES)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def on(device, inputs):
    return {name: each if name in FusionPipeline.host_inputs else each.to(device) for name, each in inputs.items()}


class OneDevice(TorchDispatchMode):
    """Refuses what CUDA would: the meta device is more lenient."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        devices = {each.device for each in tree_leaves((args, kwargs)) if torch.is_tensor(each) and each.ndim}
        assert len(devices) < 2, operation
        return operation(*args, **kwargs or {})


@every_approach
@pytest.mark.parametrize("task", ["vqa", "reasoning", "retrieval", "pretraining"])
def test_with_masks_on_the_cpu_no_value_is_read_from_the_device(approach, task):
    model, processor = tiny.create(approach, task, **({"visual_positions": True} if approach == "pixel_bert" else {}))
    rows = tiny.rows(task, processor)
    batches = [tiny.inputs(processor, some) for some in (rows[:1], rows * 2)]
    shapes = [model(**batch).logits.shape for batch in batches]
    model.to("meta")
    with OneDevice():
        assert [model(**on("meta", batch)).logits.shape for batch in batches] == shapes


def test_only_cuda_gets_copies_that_do_not_block():
    class Blocking(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            copies.extend([kwargs.get("non_blocking", False)] if operation is torch.ops.aten._to_copy.default else [])
            return operation(*args, **kwargs or {})

    model, processor = tiny.create("vilt", "vqa")
    inputs, copies = on("meta", tiny.inputs(processor, tiny.rows("vqa"))), []
    model.to("meta")
    with Blocking():
        model(**inputs)
    assert copies and not any(copies)


def test_operations_are_counted_without_onednn(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    count_operations = runpy.run_path(operations.__file__)["count_operations"]
    assert count_operations(lambda: torch.ones(2, 3) @ torch.ones(3, 4)) == 48


def test_a_region_source_leaves_the_device_before_workers_get_the_collator(tmp_path, monkeypatch):
    processor, places = tiny.create("vinvl", "vqa")[1], []
    monkeypatch.setattr(type(processor.region_source), "to", lambda source, place: places.append(place) or source)
    with_regions(Rows(load_dataset("scenes", "vqa", "train", size=1)), processor, tmp_path, "cuda")
    assert places == ["cuda", "cpu"]


def test_variable_length_attention_gets_each_rows_bounds(monkeypatch):
    def as_documented(query, key, value, query_starts, key_starts, max_query, max_key):
        assert query_starts.dtype == torch.int32 and max_query >= query_starts.diff().max() <= max_key
        rows = [torch.bucketize(torch.arange(len(query)), each, right=True) for each in (query_starts, key_starts)]
        heads = (each.transpose(0, 1) for each in (query, key, value))
        calls.append(len(query))
        return torch.nn.functional.scaled_dot_product_attention(*heads, rows[0][:, None] == rows[1]).transpose(0, 1)

    model, processor = tiny.create("vilt", "vqa")
    inputs, calls = tiny.inputs(processor, tiny.rows("vqa")), []
    expected = model(**inputs).logits
    monkeypatch.setattr(attention, "_suits_flash_attention", lambda *_: True)
    monkeypatch.setattr(attention, "varlen_attn", as_documented)
    torch.testing.assert_close(model(**inputs).logits, expected)
    assert calls


def test_a_pipeline_that_decodes_ahead_keeps_the_order():
    pipe = vlp_hf.pipeline(model=tiny.create("vilt", "vqa")[0], device="cpu", batch_size=1)
    expected = pipe(tiny.images(), tiny.TEXTS)
    pipe.device = torch.device("meta")
    pipe.forward = lambda inputs: pipe._forward(inputs)
    assert pipe(tiny.images(), tiny.TEXTS) == expected


@needs_cuda
@every_approach
@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 0.01), (torch.bfloat16, 0.2)])
def test_cuda_gives_the_cpus_logits_and_gradients_without_waiting(approach, dtype, tolerance):
    model, processor = tiny.create(approach, "vqa", initializer_range=0.1)
    inputs = tiny.inputs(processor, tiny.rows("vqa", processor))

    def results(batch):
        logits = model(**batch).logits
        return logits, *torch.autograd.grad(logits.sum(), model.model.encoder.layers[0].attention.query.weight)

    expected, batch = results(inputs), on("cuda", inputs)
    model.to("cuda", dtype)
    torch.testing.assert_close(results(batch), expected, atol=tolerance, rtol=0, check_device=False, check_dtype=False)
    torch.cuda.set_sync_debug_mode("error")
    try:
        model(**batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_cuda
@every_approach
@pytest.mark.parametrize("task", tiny.TASKS)
def test_every_task_has_the_cpus_loss_on_cuda_and_trains_in_mixed_precision(approach, task):
    model, processor = tiny.create(approach, task, initializer_range=0.05)
    batch = tiny.COLLATORS[task](processor, model.config)(tiny.rows(task, processor))
    expected = model(**batch).loss.item()
    batch = {name: tensor.cuda() for name, tensor in batch.items()}
    assert model.cuda()(**batch).loss.item() == pytest.approx(expected, rel=0.01)
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cuda", dtype):
            loss = model.train()(**batch).loss
        loss.backward()
        assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None)


@needs_cuda
@every_approach
def test_cuda_graphs_give_the_same_answers(approach):
    model, _ = tiny.create(approach, "vqa")
    plain, replayed = (vlp_hf.pipeline(model=model, device="cuda", optimize=names) for names in (None, "cuda-graphs"))
    for batch_size in (1, 4, 1, 1):
        found, expected = (pipe(tiny.images(), tiny.TEXTS, batch_size=batch_size) for pipe in (replayed, plain))
        assert [best["score"] for best, *_ in found] == pytest.approx(
            [best["score"] for best, *_ in expected], abs=0.01
        )


@needs_cuda
@torch.no_grad()
def test_cuda_graphs_follow_the_weights_and_the_batch():
    model, processor = tiny.create("vilt", "vqa")
    replayed, rows = vlp_hf.optimized(model.cuda(), "cuda-graphs"), tiny.rows("vqa")
    batches = [on("cuda", tiny.inputs(processor, some)) for some in (rows[1:2], rows[:1], rows[2:3], rows)]
    with torch.inference_mode():
        replayed(**batches[0])
    for change in (lambda: None, lambda: model.model.encoder.norm.weight.neg_(), model.double):
        change()
        found, expected = ([each(**batch).logits for batch in batches] for each in (replayed, model))
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
