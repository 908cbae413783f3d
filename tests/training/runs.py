"""Tiny runs, and processes to run them in. What a child process calls must be importable, so it is here."""

import io
import json
import multiprocessing
import os
import pickle
import random
import resource
import signal
import socket
import sys
import tarfile
import time
from datetime import timedelta
from functools import cache
from itertools import islice
from pathlib import Path
from unittest import mock

import tiny
import torch
import transformers
from accelerate import Accelerator, DistributedType, PartialState
from safetensors.torch import load_file

import vlp_hf
from vlp_hf.data import load_dataset, undecoded
from vlp_hf.data.readers.streaming import stream_captions
from vlp_hf.training import Trainer, load_recipe, train
from vlp_hf.utils import ranks

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["vlp_hf.training"])  # imports take longer than the runs

TINY_MODEL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def recipe(folder, name="scenes/vilt", **changes):
    """A run of seconds with masking, augmentation and dropout. In `changes`, `a__b` stands for `a.b`."""
    settings = {
        "output_dir": str(folder),
        "model__config": TINY_MODEL | {"hidden_dropout_prob": 0.1, "match_weight": 1, "alignment_weight": 0.1},
        "data__options": {"size": 6},
        "data__eval_split": None,
        "collator__randaugment": True,
        "training": {"max_steps": 8, "per_device_train_batch_size": 4, "disable_tqdm": True},
        "training__save_strategy": "steps",
        "training__save_steps": 2,
    }
    return load_recipe(name, overrides(**settings | changes))


def overrides(**settings):
    return [f"{key.replace('__', '.')}={json.dumps(value, default=str)}" for key, value in settings.items()]


def weights(folder):
    return load_file(folder / "model.safetensors")


def assert_same_weights(first, second, tolerance=0.0):
    actual, expected = weights(first), weights(second)  # FSDP also saves a tied weight under its second name
    torch.testing.assert_close({name: actual[name] for name in expected}, expected, atol=tolerance, rtol=0)


@cache
def pictures():
    """The files of some drawn scenes, each with a caption."""
    rows = undecoded(load_dataset("scenes", "captions", "train", size=40))
    distinct = {row["image_id"]: row for row in rows}.values()
    return [(row["image"]["bytes"] or Path(row["image"]["path"]).read_bytes(), row["caption"]) for row in distinct]


def write_tar(path, files):
    with tarfile.open(path, "w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_shards(folder, count, rows_each, damaged=()):
    """WebDataset shards, in which each caption starts with its sample's number."""
    folder.mkdir()
    for shard in range(count):
        files = {}
        for number in range(shard * rows_each, (shard + 1) * rows_each):
            image, caption = pictures()[number % len(pictures())]
            files |= {f"{number}.png": image[:60] if number in damaged else image}
            files |= {f"{number}.txt": f"{number} {caption}".encode()}
        write_tar(folder / f"{shard}.tar", files)
    return [str(folder)]


def launch(count, function, *arguments):
    """Call `function` in `count` processes, set up as torchrun does. Returns each one's result, error or exit code."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    children = []
    for rank in range(count):
        receiver, sender = _CONTEXT.Pipe(duplex=False)
        process = _CONTEXT.Process(target=_child, args=(sender, rank, count, port, function, arguments))
        process.start()
        sender.close()
        children.append((process, receiver))
    try:
        return [_outcome(*child) for child in children]
    finally:
        for process, _ in children:
            process.kill()


def _outcome(process, receiver):
    assert receiver.poll(300), "the process hangs"
    try:
        return pickle.loads(receiver.recv_bytes())
    except EOFError:
        process.join()
        return process.exitcode


def _child(sender, rank, count, port, function, arguments):
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork", force=True)
    if count > 1:
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count, "OMP_NUM_THREADS": 1}
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        os.environ.update({name: str(value) for name, value in (place | address).items()})
    try:
        outcome = function(*arguments)
    except vlp_hf.InputError as error:
        outcome = error
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    sender.send_bytes(pickle.dumps(outcome))


def each(*calls):
    """The result or error of each call, a function and its arguments."""
    outcomes = []
    for function, *arguments in calls:
        try:
            outcomes.append(function(*arguments))
        except vlp_hf.InputError as error:
            outcomes.append(error)
    return outcomes


def train_until_killed(recipe, event, name, occurrence=1):
    """Die without any clean-up just before an audit `event`, such as "open", on a path of the run that holds `name`."""
    seen = []

    def watch(kind, arguments):
        if kind == event and name in str(arguments[0]):
            seen.append(kind)
            if len(seen) == occurrence:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    return train(recipe)


def train_on_a_full_disk(recipe, room):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    return train(recipe)


def wait_for_a_slow_main_process(folder):
    """The main process takes longer than the default group's timeout, as in a first download."""
    arguments(folder)
    torch.distributed.distributed_c10d._set_pg_timeout(timedelta(milliseconds=20))
    with ranks.main_first():
        time.sleep(0.3 * (ranks.rank() == 0))
    everyone = ranks.gather(ranks.rank)
    torch.distributed.distributed_c10d._set_pg_timeout(timedelta(minutes=5))
    return everyone


def train_sharded(recipe):
    """accelerate offers FSDP only on accelerators, but torch runs it on CPUs as well."""
    prepare = Accelerator.__init__

    def as_on_accelerators(accelerator, **options):
        prepare(accelerator, **options)
        PartialState().distributed_type = accelerator.state.distributed_type = DistributedType.FSDP
        accelerator.state.fsdp_plugin = options["fsdp_plugin"]

    with mock.patch.object(Accelerator, "__init__", as_on_accelerators):
        return train(recipe)


def arguments(folder, **settings):
    defaults = {"use_cpu": True, "remove_unused_columns": False, "save_strategy": "no", "disable_tqdm": True}
    return transformers.TrainingArguments(folder, **defaults | settings)


def trained_on_fixed_draws(folder, approach, task, config, batch_size, accumulation=1, **settings):
    """The weights and logs of two steps on four rows that were corrupted once."""
    model, processor = tiny.create(approach, task, **config)
    options = {"mask_probability": 0.4} if task in ("pretraining", "masked_lm") else {}
    random.seed(3)
    batch = tiny.COLLATORS[task](processor, model.config, **options)(_rows(approach, task))
    if (images := batch.pop("image_index", None)) is not None:
        batch |= {name: batch[name][images] for name in processor.image_processor.model_input_names}
    rows = [{name: tensor[row] for name, tensor in batch.items()} for row in range(4)]
    args = arguments(
        folder, per_device_train_batch_size=batch_size, gradient_accumulation_steps=accumulation, max_steps=2,
        optim="sgd", learning_rate=0.05, max_grad_norm=0, logging_steps=1, **settings,
    )  # fmt: skip
    trainer = Trainer(model, args, _stacked, rows)
    trainer.train()
    losses = {name: value for name, value in trainer.state.log_history[1].items() if name.endswith("loss")}
    return model.state_dict(), losses


def _stacked(rows):
    batch = torch.utils.data.default_collate(rows)
    if "patch_targets" in batch:  # padded to the most patches that these rows have
        count = batch["pixel_mask"].sum((1, 2)).max() // 16**2
        batch |= {name: batch[name][:, :count] for name in ("patch_targets", "replaced_patches")}
    return batch


@cache
def _rows(approach, task):
    return tiny.rows(task, tiny.create(approach)[1])


def _stream_loader(shards, collate, batch_size, num_workers=0):
    args = arguments(shards[0], per_device_train_batch_size=batch_size, max_steps=1, dataloader_num_workers=num_workers)
    return Trainer(tiny.create("vilt", "pretraining")[0], args, collate, stream_captions(shards)).get_train_dataloader()


def peak_sizes_while_streaming(shards, *counts):
    """This process's peak size in kilobytes after each of `counts` further batches of 100 rows."""
    batches = iter(_stream_loader(shards, lambda rows: {"rows": rows}, 100))
    return [max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss for _ in islice(batches, count)) for count in counts]


def streamed_samples(shards, num_batches, num_workers):
    """The sample numbers in this process's first batches, and a draw from each batch's generator."""

    def collate(rows):
        return {"samples": [int(row["caption"].split()[0]) for row in rows], "draw": random.random()}

    loader = _stream_loader(shards, collate, 4, num_workers)
    return [(batch["samples"], batch["draw"]) for batch in islice(loader, num_batches)]


def refusals_under_a_cap(huge_image):
    """What oversized inputs raise, given 5 CPU-seconds and 300 MB more than the process has."""
    model, processor = tiny.create("vinvl", "vqa", {"max_regions": 10**6, "region_source": None}, region_feature_size=8)
    text, regions = "red " * 10**6, {"features": torch.zeros(100_000, 8)}
    pixels = tiny.create("vilt")[1]
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + 300 * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 5,) * 2)
    return each(
        (pixels, huge_image, "red"), (pixels, tiny.images()[0], text), (lambda: model(**processor(regions, "")),)
    )


def index_in_shares(model, folder):
    """How many photos this process embedded, and the vectors of all."""
    search, counts = vlp_hf.pipeline("image-text-retrieval", model, device="cpu"), []
    embed = search.embedder.embed_images
    search.embedder.embed_images = lambda images: counts.append(len(images)) or embed(images)
    index = search.open_index(folder, folder / "index", shared=True)
    return sum(counts), dict(zip(index.names, index.vectors.tolist(), strict=True))
