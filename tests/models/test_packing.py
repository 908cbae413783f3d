"""Packing, for any mask."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vlp_hf
from vlp_hf.modeling.encoder import Encoder
from vlp_hf.modeling.speedups.linear import Linear

masks = st.integers(1, 7).flatmap(
    lambda length: st.lists(st.lists(st.booleans(), min_size=length, max_size=length), min_size=1, max_size=4)
)


@given(masks, st.integers(0, 2**16), st.booleans(), st.booleans())
def test_packed_rows_equal_each_row_alone_without_its_padding(mask, seed, pre_norm, ordered):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 8}
    encoder, mask = Encoder(vlp_hf.VinVLConfig(**sizes, pre_norm=pre_norm)).eval(), torch.tensor(mask)
    embeds, needed = torch.randn(*mask.shape, 8), torch.rand(mask.shape) < 0.5
    order = torch.randint(3, mask.shape) if ordered else None
    whole, partial = (encoder(embeds, mask, order, chosen).last_hidden_state for chosen in (None, needed))
    assert not whole[~mask].any()
    torch.testing.assert_close(partial[needed], whole[needed])
    encoder.config.pack_tokens = False
    for row, real in enumerate(mask):
        if real.any():
            alone = encoder(embeds[row, real][None], real[real][None], order[row, real][None] if ordered else None)
            torch.testing.assert_close(whole[row, real], alone.last_hidden_state[0])


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="This torch has no oneDNN.")
def test_fast_linear_has_the_outputs_and_gradients_of_the_plain_one(monkeypatch):
    monkeypatch.setattr("vlp_hf.modeling.speedups.linear.ONEDNN_IS_FASTER", True)
    torch.manual_seed(0)
    layer, inputs = Linear(300, 260), torch.randn(3, 10, 300, requires_grad=True)
    outputs = [layer(inputs[:, ::2]), torch.nn.functional.linear(inputs[:, ::2], layer.weight, layer.bias)]
    gradients = [torch.autograd.grad(output.square().sum(), [inputs, *layer.parameters()]) for output in outputs]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
