"""The small networks that read the encoder's output."""

from collections import OrderedDict

from torch import nn
from transformers.activations import ACT2FN

from vlp_hf.modeling.config import FusionConfig
from vlp_hf.modeling.speedups.linear import Linear


def token_head(config: FusionConfig, num_classes: int) -> nn.Sequential:
    """BERT's prediction head, for single tokens."""
    return nn.Sequential(
        OrderedDict(
            dense=Linear(config.hidden_size, config.hidden_size),
            activation=nn.GELU(),
            norm=nn.LayerNorm(config.hidden_size, config.text_layer_norm_eps),
            output=Linear(config.hidden_size, num_classes),
        )
    )


def classifier(config: FusionConfig, num_classes: int, hidden_scale: int = 0, in_features: int = 0) -> nn.Sequential:
    """A head with a hidden layer of `hidden_scale` times the model's width, which is also its default input width."""
    in_features = in_features or config.hidden_size
    hidden_features = config.hidden_size * hidden_scale
    layers: OrderedDict[str, nn.Module] = OrderedDict(dropout=nn.Dropout(config.classifier_dropout))
    if hidden_features:
        layers["dense"] = Linear(in_features, hidden_features)
        if config.classifier_norm != "none":
            layers["norm"] = nn.LayerNorm(hidden_features, config.classifier_norm_eps)
        layers["activation"] = ACT2FN[config.classifier_act]
        if config.classifier_norm == "after_act":
            layers.move_to_end("norm")
    layers["output"] = Linear(hidden_features or in_features, num_classes)
    return nn.Sequential(layers)
