"""CUDA graphs: a small batch spends its time launching kernels, and a graph launches them all at once."""

import threading
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from vlp_hf.errors import InputError
from vlp_hf.modeling.encoder import Encoder

_MAX_ROWS, _MAX_TOKENS = 8, 4096  # more keep a GPU busy, and gain from packing instead
_LENGTH_STEP = 32  # each length has a graph


class _Recording:
    """The encoder's kernels for one shape of padded tokens."""

    def __init__(self, encoder: Encoder, shape: tuple[int, int], pool: Any, stream: torch.cuda.Stream) -> None:
        self.weights = [weight.data for weight in encoder.parameters()]  # a graph holds only their addresses
        self.embeds = self.weights[0].new_zeros(*shape, encoder.config.hidden_size)
        self.mask = self.embeds.new_ones(shape, dtype=torch.bool)
        self.graph = torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # libraries set themselves up in their first call on a stream
            encoder.encode_padded(self.embeds, self.mask)
        # A pipeline's other thread may be running a detector.
        with torch.cuda.graph(self.graph, pool, stream, capture_error_mode="thread_local"):
            self.states = encoder.encode_padded(self.embeds, self.mask).last_hidden_state

    def replay(self, embeds: Tensor, mask: Tensor) -> Tensor:
        length = embeds.shape[1]
        for buffer, values in ((self.embeds, embeds), (self.mask, mask)):
            buffer.zero_()[:, :length].copy_(values, non_blocking=True)
        self.graph.replay()
        return self.states[:, :length].clone()


def replay_small_batches(encoder: Encoder) -> None:
    """Make `encoder` record each new shape of a small batch, and replay it from then on."""
    if (device := next(encoder.parameters()).device).type != "cuda":
        raise InputError("cuda-graphs needs a model on a CUDA device. Pass device='cuda', or drop it.")
    plain, lock = encoder.forward, threading.Lock()
    pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)  # graphs take turns, so they share memory
    recordings: dict[tuple[Any, ...], _Recording] = {}

    def forward(
        embeds: Tensor, mask: Tensor, needed: Tensor | None = None, merge_from: int | None = None, **options: Any
    ) -> BaseModelOutput:
        rows, length = mask.shape
        special = encoder.config.merge_ratio or any(each is not None and each is not False for each in options.values())
        inferring = not (encoder.training or torch.is_grad_enabled() or torch.is_autocast_enabled("cuda"))
        if special or not inferring or embeds.device != device or rows > _MAX_ROWS or rows * length > _MAX_TOKENS:
            return plain(embeds, mask, needed=needed, merge_from=merge_from, **options)
        shape = rows, length + -length % _LENGTH_STEP
        key = shape, next(encoder.parameters()).data_ptr()
        with lock, torch.cuda.device(device):
            if key not in recordings:
                with torch.inference_mode(False), torch.no_grad():  # or later calls could not write to its buffers
                    recordings[key] = _Recording(encoder, shape, pool, stream)
            return BaseModelOutput(recordings[key].replay(embeds, mask))

    encoder.forward = forward  # type: ignore[method-assign, assignment]
