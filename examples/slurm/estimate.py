"""What the papers' recipes need, from the operations and memory of one full-size step."""

import argparse
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode, flop_registry

import vlp_hf
from vlp_hf.tasks import TASKS
from vlp_hf.training import Recipe, load_recipe, shipped_recipes
from vlp_hf.training.optimization import freeze_groups

ROWS_PER_EPOCH = {"pretraining": 5.6e6, "vqa": 444e3, "reasoning": 86e3, "retrieval": 567e3, "captioning": 567e3}
VQA_VALIDATION_ROWS = 214e3
PHOTO_BYTES, REGIONS_BYTES = 160e3, 550e3
TEXTS = [f"{word} " * 12 for word in "abcdefgh"]
BERT_LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}


class SkippedProducts(TorchDispatchMode):
    """Answers products and convolutions with zeros. Only their shapes matter here, and a CPU would take minutes."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation.overloadpacket not in flop_registry:
            return operation(*args, **kwargs or {})
        shapes = operation(*tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), args), **kwargs or {})
        return tree_map_only(torch.Tensor, lambda tensor: torch.zeros_like(tensor, device="cpu"), shapes)


@dataclass
class Cost:
    """Of one training row."""

    operations: float
    activation_bytes: float
    file_bytes: float


def full_size_model(name: str, recipe: Recipe) -> tuple[Any, Any]:
    """The recipe's model, with weights that are allocated but never set."""
    settings = {"vocab_size": 30522} | recipe.model.get("config", {}) | (BERT_LARGE if name.endswith("large") else {})
    if "backbone" in settings:
        settings["backbone"] = settings["backbone"].removeprefix("timm/").partition(".")[0]
    if recipe.task == "vqa":
        settings["id2label"] = {number: str(number) for number in range(3129)}
    with torch.device("meta"):
        model, processor = vlp_hf.create(
            name.partition("/")[0],
            recipe.task,
            None,
            vlp_hf.word_tokenizer(TEXTS),
            recipe.model.get("processor"),
            **settings,
        )
    model.to_empty(device="cpu").tie_weights()
    freeze_groups(model, recipe.optimizer)
    return model.train(), processor


def sample_rows(recipe: Recipe, reads_regions: bool) -> list[dict[str, Any]]:
    def image(number: int) -> Any:
        regions = {"features": torch.rand(50, 2054), "labels": [TEXTS[number][0]] * 50}
        return regions if reads_regions else Image.new("RGB", (640, 480), number)

    if recipe.task == "reasoning":
        return [{"images": [image(0), image(1)], "text": text, "label": 0} for text in TEXTS[:2]]
    answer = {"answer": "0"} if recipe.task == "vqa" else {}
    return [{"image": image(number), "text": text} | answer for number, text in enumerate(TEXTS)]


def measure(model: Any, processor: Any, recipe: Recipe) -> Cost:
    reads_regions = "region_features" in processor.image_processor.model_input_names
    pool = sample_rows(recipe, reads_regions)
    rows = [pool[0] | {"text": row["text"]} for row in pool[: recipe.data.get("texts_per_image", 1)]]
    collator = TASKS[recipe.task].collator(processor, model.config)
    collator.pool = pool
    batch = collator(rows)
    weights = {tensor.untyped_storage().data_ptr() for tensor in model.state_dict().values()}
    kept: dict[int, int] = {}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with SkippedProducts(), FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            loss = model(**batch).loss
        loss.backward()
    images = len(rows[0].get("images", [None])) + (model.config.num_rank_classes == 2 and recipe.task == "retrieval")
    file_bytes = images * (REGIONS_BYTES if reads_regions else PHOTO_BYTES)
    return Cost(*(total / len(rows) for total in (counter.get_total_flops(), sum(kept.values()), file_bytes)))


def rows_seen(recipe: Recipe) -> float:
    if "max_steps" in recipe.training:
        return recipe.training["max_steps"] * recipe.global_batch_size
    with_validation = recipe.task == "vqa" and "+val" in recipe.data.get("train_split", "")
    return recipe.training["num_train_epochs"] * (ROWS_PER_EPOCH[recipe.task] + with_validation * VQA_VALIDATION_ROWS)


def table_row(name: str, operations_per_second: float) -> str:
    recipe = load_recipe(name)
    model, processor = full_size_model(name, recipe)
    cost, batch = measure(model, processor, recipe), recipe.training["per_device_train_batch_size"]
    batch = min(batch, recipe.global_batch_size)
    state_bytes = sum(weight.numel() * (16 if weight.requires_grad else 4) for weight in model.parameters())
    rows_per_second = operations_per_second / cost.operations
    cells = (
        f"`{name}`",
        f"{model.num_parameters() / 1e6:.0f}",
        f"{cost.operations / 1e9:,.0f}",
        f"{rows_seen(recipe) / 1e6:,.1f}",
        f"{rows_seen(recipe) / rows_per_second / 3600:,.1f}",
        f"{batch}",
        f"{(state_bytes + batch * cost.activation_bytes) / 1e9:.0f}",
        f"{rows_per_second:,.0f}",
        f"{rows_per_second * cost.file_bytes / 1e6:,.0f}",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    papers = [name for name in shipped_recipes() if load_recipe(name).global_batch_size]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=papers, help="shipped recipes; by default all of the papers'")
    parser.add_argument("--tflops", type=float, default=100, help="what one GPU sustains")
    args = parser.parse_args()
    torch.backends.mkldnn.enabled = False  # the counter does not know its operations
    print("| Recipe | Weights, M | GFLOP a row | Rows, M | GPU-hours | Batch | Memory, GB | Rows/s | MB/s |")
    print("|---" + "|--:" * 8 + "|")
    for name in args.recipes:
        print(table_row(name, args.tflops * 1e12), flush=True)


if __name__ == "__main__":
    main()
