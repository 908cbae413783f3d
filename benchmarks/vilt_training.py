"""Masked language modelling with ViLT-B/32 at batch 8, beside transformers' own: one step, and through `Trainer`."""

import random
import tempfile
from functools import partial

import torch
import transformers
import vilt_pair
from timing import photos, report, report_memory

import vlp_hf

PEER = transformers.ViltForMaskedLM


def rows_of(files, count):
    return [{"image": file, "text": text} for file, text in zip(*vilt_pair.pairs(files, count), strict=True)]


def peer_step(folder, batch):
    return vilt_pair.training_step(vilt_pair.load_peer(PEER, folder)[0], batch)


def our_step(folder, batch, checkpointing=False, **settings):
    model = vilt_pair.load_ours(folder, **settings)[0]
    if checkpointing:
        model.gradient_checkpointing_enable()
    return vilt_pair.training_step(model, batch)


def twice(prepare, *arguments):
    """The optimiser's state is there only in the second step."""
    step = prepare(*arguments)
    return lambda: (step(), step())


def time_step(folder, files):
    (peer, _), (ours, processor) = vilt_pair.load_peer(PEER, folder), vilt_pair.load_ours(folder)
    random.seed(0)
    batch = vlp_hf.MaskedLMCollator(processor, ours.config)(rows_of(files, 8))
    with torch.no_grad():
        torch.testing.assert_close(ours.train()(**batch).loss, peer.train()(**batch).loss, atol=1e-4, rtol=0)
    steps = {"ours": our_step(folder, batch), "half the visual tokens": our_step(folder, batch, visual_drop_ratio=0.5)}
    steps["gradient checkpointing"] = our_step(folder, batch, True)
    report("One step", peer_step(folder, batch), steps, rounds=3)
    for checkpointing in (False, True):
        report_memory(partial(twice, peer_step, folder, batch), partial(twice, our_step, folder, batch, checkpointing))


def time_trainer(folder, files, batch_size, steps, **settings):
    (peer, peer_processor), (ours, processor) = vilt_pair.load_peer(PEER, folder), vilt_pair.load_ours(folder)
    masker = transformers.DataCollatorForLanguageModeling(peer_processor.tokenizer)

    def peer_collator(rows):
        batch = vilt_pair.peer_inputs(peer_processor, *zip(*(row.values() for row in rows), strict=True))
        batch["input_ids"], batch["labels"] = masker.torch_mask_tokens(batch["input_ids"])
        return batch

    settings |= {"num_train_epochs": 1, "remove_unused_columns": False, "save_strategy": "no", "disable_tqdm": True}
    args = transformers.TrainingArguments(folder, per_device_train_batch_size=batch_size, **settings)
    trainers = [
        transformers.Trainer(model, args, collator, rows_of(files, batch_size * steps))
        for model, collator in ((peer, peer_collator), (ours, vlp_hf.MaskedLMCollator(processor, ours.config)))
    ]
    for trainer in trainers:
        trainer.remove_callback(transformers.PrinterCallback)
    work = f"{steps} steps of Trainer at batch {batch_size}, from JPEG files"
    report(work, trainers[0].train, {"ours": trainers[1].train}, rounds=2)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    files = photos(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        vilt_pair.save(PEER, folder)
        time_step(folder, files)
        time_trainer(folder, files, batch_size=8, steps=2, use_cpu=True)
