"""Several processes, accumulation and streams give what one process gives."""

import os
import shutil
import sys
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny
import torch
import transformers
from datasets import Dataset
from training import runs

import vlp_hf
from vlp_hf.training import Trainer, evaluate, load_recipe, train
from vlp_hf_cli import main

APPROACHES = ["vilt", "pixel_bert", "vinvl"]
CASES = {
    f"{approach}-{'shared' if shared else 'separate'}": (
        approach,
        "pretraining",
        {"shared_pass": shared, "alignment_weight": 0.3, "patch_weight": float(approach == "vilt")},
    )
    for approach in APPROACHES
    for shared in (True, False)
} | {task: ("vilt", task, {}) for task in ("masked_lm", "vqa", "reasoning", "retrieval", "captioning")}
CONTRASTIVE = {
    f"{approach}-contrastive": (approach, "pretraining", {"contrastive_weight": 1.0, "match_weight": 0.0})
    for approach in APPROACHES
}


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


@pytest.fixture(scope="module")
def in_one_batch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return {name: runs.trained_on_fixed_draws(folder, *case, 4) for name, case in (CASES | CONTRASTIVE).items()}


@pytest.fixture(scope="module")
def in_two_processes(tmp_path_factory):
    # With checkpointing, DDP does not look for unused parameters.
    run, folder = partial(runs.trained_on_fixed_draws, gradient_checkpointing=True), tmp_path_factory.mktemp("run")
    cases = CASES | CONTRASTIVE
    first, _ = runs.launch(2, runs.each, *((run, folder, *case, 2) for case in cases.values()))
    return dict(zip(cases, first, strict=True))


@pytest.mark.parametrize("name", CASES)
def test_accumulation_equals_a_large_batch(name, in_one_batch, tmp_path):
    close(runs.trained_on_fixed_draws(tmp_path, *CASES[name], 1, 4), in_one_batch[name])


@pytest.mark.parametrize("name", CASES | CONTRASTIVE)
def test_two_processes_equal_one_with_the_doubled_batch(name, in_one_batch, in_two_processes):
    close(in_two_processes[name], in_one_batch[name])


def test_each_loss_is_logged_by_name(in_one_batch):
    assert in_one_batch["vilt-separate"][1].keys() == {"loss", "mlm_loss", "match_loss", "alignment_loss", "patch_loss"}


@pytest.mark.parametrize(
    "model",
    [
        {"config": {"shared_pass": False}},
        {"config": {"shared_pass": False, "tie_word_embeddings": True}},
    ],
    ids=["untied", "tied"],
)
def test_a_recipe_gives_the_same_run_on_one_process_two_or_sharded(model, tmp_path):
    def recipe(name, **changes):
        changes |= {"model": model, "optimizer__groups": [{"match": ".", "algorithm": "sgd"}]}
        training = {"training__learning_rate": 0.05, "training__max_steps": 4}
        data = {"data__options": {"size": 16}, "data__eval_split": "validation", "evaluation__batch_size": 4}
        return runs.recipe(tmp_path / name, global_batch_size=8, **training, **data, **changes)

    alone = train(recipe("alone"))
    together, sharded = runs.launch(
        2,
        runs.each,
        (train, recipe("together", training__dataloader_num_workers=2)),
        (runs.train_sharded, recipe("sharded", training__fsdp=True)),
    )[0]
    shutil.copytree(tmp_path / "sharded", tmp_path / "resumed", ignore=shutil.ignore_patterns("*-4", "results.json"))
    resumed = runs.launch(2, runs.train_sharded, recipe("resumed", training__fsdp=True))[0]
    for name, results in {"resumed": resumed, "together": together, "sharded": sharded}.items():
        runs.assert_same_weights(tmp_path / name, tmp_path / "alone", 1e-5)
        assert results["eval_loss"] == pytest.approx(alone["eval_loss"], abs=1e-5)


def test_a_global_batch_that_processes_cannot_share_is_refused(tmp_path):
    assert "cannot share" in str(runs.launch(2, train, runs.recipe(tmp_path, global_batch_size=7))[0])


def test_evaluation_over_processes_neither_repeats_nor_drops_a_row(tmp_path):
    calls = []
    for task in ("pretraining", "vqa", "reasoning", "retrieval", "captioning"):
        model, processor = tiny.create("vinvl" if task == "vqa" else "vilt", task, contrastive_weight=1.0)
        model.save_pretrained(tmp_path / task)
        processor.save_pretrained(tmp_path / task)
        score = partial(evaluate, split="train", data_options={"size": 7}, batch_size=4)
        calls.append((score, tmp_path / task, "scenes"))
    calls += [(partial(score, shortlist=2), tmp_path / "retrieval", "scenes")]
    calls += [(partial(score, max_images=1), tmp_path / "captioning", "scenes")]
    detector = runs.overrides(output_dir=tmp_path / "detector", training__max_steps=1, data__attributes=True)
    sets = runs.overrides(
        data__sets={"full": {"options": {"size": 8}, "min_instances": 0}, "round": None, "pointed": None}
    )
    train(load_recipe("detector/scenes", detector + sets))
    calls += [(partial(evaluate, split="train", data_options={"size": 7}), tmp_path / "detector", "scenes")]
    first, second = runs.launch(2, runs.each, *calls)
    assert first == second == [function(*arguments) for function, *arguments in calls]


def test_processes_share_the_extraction_of_regions(tmp_path):
    tiny.region_source().save_pretrained(tmp_path / "detector")
    model = {"approach": "vinvl", "processor": {"region_source": tmp_path / "detector"}}
    recipe = runs.recipe(
        tmp_path / "run", "scenes/_pretraining", model=model, collator__randaugment=False, data__cache_dir=tmp_path
    )
    assert runs.launch(2, train, recipe)[0]["steps"] == 8
    assert [Dataset.from_file(str(part)).num_rows for part in tmp_path.glob("regions/*/part-*.arrow")] == [3, 3]


def test_ranks_and_workers_stream_every_sample_once_with_draws_of_their_own(tmp_path):
    shards = runs.write_shards(tmp_path / "shards", 4, 8)
    first, second = runs.launch(2, runs.streamed_samples, shards, 8, 2)
    for epoch in (first[:4] + second[:4], first[4:] + second[4:]):
        assert sorted(sample for samples, _ in epoch for sample in samples) == list(range(32))
    assert len({draw for _, draw in first + second}) == 16


@pytest.mark.skipif(sys.platform != "linux", reason="other systems give sizes in other units")
def test_memory_stays_flat_over_ten_times_the_rows(tmp_path):
    for shard in range(20):
        images = [os.urandom(5000) for _ in range(1000)]
        pq.write_table(pa.table({"image": images, "caption": ["a star"] * 1000}), tmp_path / f"{shard}.parquet")
    ((usual, tenfold),) = runs.launch(1, runs.peak_sizes_while_streaming, [str(tmp_path)], 20, 180)
    assert tenfold - usual < 30_000  # keeping the rows would add 90 MB


def test_evaluation_masks_do_not_depend_on_the_seed(tmp_path):
    train(runs.recipe(tmp_path, training__max_steps=1))
    scores = []
    for seed in (1, 2):
        transformers.set_seed(seed)
        scores.append(evaluate(tmp_path, "scenes", data_options={"size": 20}))
    assert scores[0] == scores[1]


def test_data_parallel_is_avoided_or_refused(tmp_path):
    model, processor = tiny.create("vilt", "vqa")
    args = runs.arguments(tmp_path, per_device_train_batch_size=2)
    args._n_gpu = 4
    assert Trainer(model, args).args.train_batch_size == 2
    with pytest.raises(vlp_hf.InputError, match="torchrun"):
        model._replicate_for_data_parallel()(**processor(tiny.images()[0], tiny.TEXTS))


def test_the_others_wait_for_the_main_process_beyond_their_groups_timeout(tmp_path):
    assert runs.launch(2, runs.wait_for_a_slow_main_process, tmp_path) == [[0, 1], [0, 1]]


def test_processes_share_the_rows_of_a_table(tmp_path):
    for part in tiny.create("vilt", "vqa"):
        part.save_pretrained(tmp_path / "model")
    tiny.images()[0].save(tmp_path / "a.png")
    (tmp_path / "t.csv").write_text("\n".join(["image,question", *(f"a.png,{text}" for text in ["", *tiny.TEXTS])]))
    command = ["predict", str(tmp_path / "model"), "--table", str(tmp_path / "t.csv"), "--batch-size=1", "--output"]
    assert main([*command, str(tmp_path / "one.csv")]) == 0
    assert runs.launch(2, main, [*command, str(tmp_path / "two.csv")]) == [0, 0]
    one, two = (pd.read_csv(tmp_path / name) for name in ("one.csv", "two.csv"))
    pd.testing.assert_frame_equal(one, two, atol=1e-5)
    assert two["prediction"].notna().sum() == 4


def test_processes_share_the_indexing_of_a_folder(tmp_path):
    for part in tiny.create("vilt", "retrieval", contrastive_weight=1.0):
        part.save_pretrained(tmp_path / "model")
    for place, image in enumerate(tiny.images()):
        image.save(tmp_path / f"{place}.png")
    job = partial(runs.index_in_shares, tmp_path / "model", tmp_path)
    (first_count, first), (second_count, second) = runs.launch(2, job)
    assert (first_count, second_count) == (2, 2) and first == second
    assert job() == (0, first)
    (tmp_path / "index").unlink()
    assert job()[1] == {name: pytest.approx(vector, abs=1e-5) for name, vector in first.items()}
