"""Detectors of scene_graph_benchmark, as our settings and weights."""

import ast
import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml
from torch import Tensor

from vlp_hf.checkpoints.pickles import read_torch_file
from vlp_hf.errors import InputError

_RELEASED_LABEL_MAP = "VG-SGG-dicts-vgoi6-clipped.json"

# Our field: its yaml key, and what an absent key means. None leaves our default, which is the original's or, for
# extraction, the flag that made the released features.
_SETTINGS: dict[str, tuple[str, Any]] = {
    "stem_channels": ("MODEL.RESNETS.STEM_OUT_CHANNELS", None),
    "res2_channels": ("MODEL.RESNETS.RES2_OUT_CHANNELS", None),
    "num_groups": ("MODEL.RESNETS.NUM_GROUPS", 1),
    "width_per_group": ("MODEL.RESNETS.WIDTH_PER_GROUP", 64),
    "stride_in_1x1": ("MODEL.RESNETS.STRIDE_IN_1X1", True),
    "fpn_channels": ("MODEL.RESNETS.BACKBONE_OUT_CHANNELS", None),
    "fpn_head_size": ("MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM", None),
    "size_divisor": ("DATALOADER.SIZE_DIVISIBILITY", 0),
    "anchor_sizes": ("MODEL.RPN.ANCHOR_SIZES", None),
    "aspect_ratios": ("MODEL.RPN.ASPECT_RATIOS", None),
    "pooler_resolution": ("MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION", None),
    "pooler_sampling_ratio": ("MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO", None),
    "box_weights": ("MODEL.ROI_HEADS.BBOX_REG_WEIGHTS", None),
    "label_embedding_size": ("MODEL.ROI_ATTRIBUTE_HEAD.CLS_EMD_DIM", None),
    "attribute_hidden_size": ("MODEL.ROI_ATTRIBUTE_HEAD.ATTR_EMD_DIM", None),
    "proposals_before_nms": ("MODEL.RPN.PRE_NMS_TOP_N_TEST", None),
    "proposals_after_nms": ("MODEL.RPN.POST_NMS_TOP_N_TEST", 1000),
    "fpn_proposals": ("MODEL.RPN.FPN_POST_NMS_TOP_N_TEST", None),
    "proposal_nms_threshold": ("MODEL.RPN.NMS_THRESH", None),
    "nms_filter": ("MODEL.ROI_HEADS.NMS_FILTER", None),
    "nms_threshold": ("MODEL.ROI_HEADS.NMS", None),
    "score_threshold": ("MODEL.ROI_HEADS.SCORE_THRESH", None),
    "min_detections": ("MODEL.ROI_HEADS.MIN_DETECTIONS_PER_IMG", None),
    "max_detections": ("MODEL.ROI_HEADS.DETECTIONS_PER_IMG", None),
    "attribute_threshold": ("MODEL.ROI_ATTRIBUTE_HEAD.POSTPROCESS_ATTRIBUTES_THRESHOLD", None),
    "max_attributes": ("MODEL.ROI_ATTRIBUTE_HEAD.MAX_NUM_ATTR_PER_OBJ", None),
    "train_proposals_before_nms": ("MODEL.RPN.PRE_NMS_TOP_N_TRAIN", None),
    "train_proposals_after_nms": ("MODEL.RPN.POST_NMS_TOP_N_TRAIN", None),
    "train_fpn_proposals": ("MODEL.RPN.FPN_POST_NMS_TOP_N_TRAIN", None),
    "train_anchors_per_image": ("MODEL.RPN.BATCH_SIZE_PER_IMAGE", None),
    "train_regions_per_image": ("MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 512),
    "train_positive_fraction": ("MODEL.ROI_HEADS.POSITIVE_FRACTION", 0.25),
    "train_attribute_weight": ("MODEL.ROI_ATTRIBUTE_HEAD.LOSS_WEIGHT", 0.5),
}
# Keys that change predictions without changing a tensor's shape, and the values that we implement.
_FIXED: dict[str, list[Any]] = {
    "MODEL.RESNETS.RES5_DILATION": [1],
    "MODEL.RPN.MIN_SIZE": [0],
    "MODEL.RPN.ANCHOR_STRIDE": [(16,), (4, 8, 16, 32, 64)],
    "MODEL.ROI_BOX_HEAD.POOLER_SCALES": [(1 / 16,), (1 / 4, 1 / 8, 1 / 16, 1 / 32)],
    "INPUT.TO_BGR255": [True],
}
_DEPTHS = {"50": (3, 4, 6, 3), "101": (3, 4, 23, 3), "152": (3, 8, 36, 3)}
_RELEASED_X152 = {
    "MODEL.BACKBONE.CONV_BODY": "R-152-C4",
    "MODEL.RESNETS.NUM_GROUPS": 32,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 8,
    "MODEL.RESNETS.STRIDE_IN_1X1": False,
    "MODEL.RPN.POST_NMS_TOP_N_TEST": 300,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 384,
    "MODEL.ROI_HEADS.POSITIVE_FRACTION": 0.5,
    "INPUT.MIN_SIZE_TEST": 600,
    "INPUT.MAX_SIZE_TEST": 1000,
    "INPUT.PIXEL_MEAN": (103.530, 116.280, 123.675),
}
_RENAMES = {
    r"backbone\.body\.stem\.": "model.backbone.stages.0.",
    r"backbone\.body\.layer(\d)\.": r"model.backbone.stages.\1.",
    **{rf"backbone\.fpn\.fpn_inner{n + 1}\.": f"model.backbone.fpn.laterals.{n}." for n in range(4)},
    **{rf"backbone\.fpn\.fpn_layer{n + 1}\.": f"model.backbone.fpn.outputs.{n}." for n in range(4)},
    r"rpn\.head\.conv\.": "rpn.conv.",
    r"rpn\.head\.cls_logits\.": "rpn.objectness.",
    r"rpn\.head\.bbox_pred\.": "rpn.deltas.",
    r"(roi_heads\.box|attribute)\.feature_extractor\.head\.layer4\.": "model.region_head.res5.",
    r"(roi_heads\.box|attribute)\.feature_extractor\.": "model.region_head.",
    r"roi_heads\.box\.predictor\.cls_score\.": "classifier.",
    r"roi_heads\.box\.predictor\.bbox_pred\.": "box_regressor.",
    r"attribute\.predictor\.cls_embedding\.": "attribute_head.label_embedding.",
    r"attribute\.predictor\.fc_attr\.": "attribute_head.hidden.",
    r"attribute\.predictor\.attr_score\.": "attribute_head.classifier.",
}

FilePath = str | PathLike[str]


class DetectorCheckpoint(NamedTuple):
    settings: dict[str, Any]
    image_settings: dict[str, Any]
    weights: dict[str, Tensor]


def vocabulary_settings(labels: Sequence[str], attributes: Sequence[str] = ()) -> dict[str, Any]:
    """The config fields for these names. Ids count from 1, after the original's names for "none"."""
    id2label = dict(enumerate(["__background__", *labels]))
    return {
        "id2label": id2label,
        "label2id": {name: index for index, name in id2label.items()},
        "id2attribute": dict(enumerate(["__no_attribute__", *attributes])) if attributes else {},
    }


def read_detector(
    source: FilePath, config: FilePath | None = None, labels: FilePath | None = None
) -> DetectorCheckpoint:
    """Read an original `.pth`. Without its yaml `config` it is taken for the released X152-C4."""
    weights = _read_weights(source)
    original = _RELEASED_X152 if config is None else _read_yaml(config)
    labels = labels or _find_label_map(original, source, config)
    names, attributes = read_label_map(labels)
    attribute_bias = weights.get("attribute_head.classifier.bias")
    for kind, listed, bias in [
        ("classes", names, weights["classifier.bias"]),
        ("attributes", attributes, attribute_bias),
    ]:
        if bias is not None and len(listed) != len(bias) - 1:
            raise InputError(
                f"{source} has {len(bias) - 1} {kind}, but {labels} names {len(listed)}. Pass its own label map."
            )
    vocabulary = vocabulary_settings(names, () if attribute_bias is None else attributes)
    image_settings = {
        "shortest_edge": original.get("INPUT.MIN_SIZE_TEST", 800),
        "longest_edge": original.get("INPUT.MAX_SIZE_TEST", 1333),
        "image_mean": original.get("INPUT.PIXEL_MEAN", (102.9801, 115.9465, 122.7717)),
        "image_std": original.get("INPUT.PIXEL_STD", (1.0, 1.0, 1.0)),
    }
    return DetectorCheckpoint({**translate_settings(original), **vocabulary}, image_settings, weights)


def translate_settings(original: Mapping[str, Any]) -> dict[str, Any]:
    """Our config fields for the original's, given by dotted key."""
    for key, allowed in _FIXED.items():
        if original.get(key, allowed[0]) not in allowed:
            raise InputError(f"{key} is {original[key]}; only {' or '.join(map(str, allowed))} can be converted.")
    body = original.get("MODEL.BACKBONE.CONV_BODY", "R-50-C4")
    if not (form := re.fullmatch(r"R-(50|101|152)-(C4|FPN)", str(body))):
        raise InputError(
            f"MODEL.BACKBONE.CONV_BODY is {body}; only R-50, R-101 and R-152, C4 or FPN, can be converted."
        )
    settings = {name: original.get(key, absent) for name, (key, absent) in _SETTINGS.items()}
    return {name: value for name, value in settings.items() if value is not None} | {
        "depths": _DEPTHS[form[1]],
        "use_fpn": form[2] == "FPN",
        "size_divisor": settings["size_divisor"] or 1,
        "regress_boxes": not original.get("TEST.IGNORE_BOX_REGRESSION", True),
        "train_frozen_stages": 2,
    }


def translate_weights(original: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Our state dict for the original's. A key that we do not know keeps its name."""
    weights: dict[str, Tensor] = {}
    anchors = {}
    for key, tensor in original.items():
        key = key.removeprefix("module.")
        if key.startswith("rpn.anchor_generator.cell_anchors."):
            anchors[key] = tensor
            continue
        name = next((re.sub(old, new, key, count=1) for old, new in _RENAMES.items() if re.match(old, key)), key)
        # The attribute head saves the box head's layers a second time.
        if name in weights and not tensor.is_meta and not torch.equal(weights[name], tensor):
            raise InputError(f"{key} differs between the box and attribute heads; only a shared one can be converted.")
        weights[name] = tensor
    if anchors:
        weights["rpn.cell_anchors"] = torch.stack([anchors[key] for key in sorted(anchors)])
    return weights


def _read_weights(source: FilePath) -> dict[str, Tensor]:
    saved = read_torch_file(source)
    state = saved.get("model", saved) if isinstance(saved, Mapping) else saved
    is_state_dict = isinstance(state, Mapping) and all(isinstance(tensor, Tensor) for tensor in state.values())
    weights = translate_weights(state) if is_state_dict else {}
    if not {"classifier.bias", "rpn.conv.bias"} <= weights.keys():
        raise InputError(f"{source} is not a detector of scene_graph_benchmark. Pass its .pth file.")
    return {name: tensor.float() for name, tensor in weights.items()}


def _read_yaml(path: FilePath) -> dict[str, Any]:
    try:
        tree = yaml.safe_load(Path(path).read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(tree, dict) or "MODEL" not in tree:
        raise InputError(f"{path} has no MODEL section. Pass the yaml that the detector was trained with.")
    return _flatten(tree)


def _flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
            continue
        if isinstance(value, str):  # the original writes tuples as "(4, 8)"
            with contextlib.suppress(ValueError, SyntaxError):
                value = ast.literal_eval(value)
        flat[f"{prefix}{key}"] = tuple(value) if isinstance(value, list) else value
    return flat


def _find_label_map(original: Mapping[str, Any], source: FilePath, config: FilePath | None) -> Path:
    name = Path(original.get("DATASETS.LABELMAP_FILE") or _RELEASED_LABEL_MAP).name
    for neighbour in (config, source):
        if neighbour is not None and (path := Path(neighbour).with_name(name)).is_file():
            return path
    raise InputError(f"{source} does not hold its class names. Pass its label map ({name}) with --labels.")


def read_label_map(path: FilePath) -> tuple[list[str], list[str]]:
    """Class and attribute names in id order, from JSON, or class names alone from one name a line."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        if Path(path).suffix != ".json":
            return [line.strip() for line in text.strip().splitlines()], []
        tables = json.loads(text)
        return _names_by_id(tables["label_to_idx"]), _names_by_id(tables.get("attribute_to_idx", {}))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a label map ({error}). It needs label_to_idx, with ids from 1.") from error


def _names_by_id(ids: dict[str, int]) -> list[str]:
    names = sorted((name for name in ids if ids[name] != 0), key=ids.__getitem__)
    if [ids[name] for name in names] != list(range(1, len(names) + 1)):
        raise ValueError("its ids have gaps or repeats")
    return names
