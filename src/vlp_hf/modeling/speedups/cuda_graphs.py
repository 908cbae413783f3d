"""CUDA graphs: a small batch spends its time launching kernels, and a graph launches them all at once."""

import threading
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from vlp_hf.errors import InputError

if TYPE_CHECKING:
    from vlp_hf.modeling.encoder import Encoder

_MAX_ROWS, _MAX_TOKENS = 8, 4096  # more keep a GPU busy, and gain from packing instead
_LENGTH_STEP = 32  # each length has a graph


class _Recording:
    """The encoder's kernels for one shape of padded tokens."""

    def __init__(self, encoder: "Encoder", shape: tuple[int, int], pool: Any, stream: torch.cuda.Stream) -> None:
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


class CudaGraphs:
    """Records an encoder's kernels for each new shape of a small batch, and replays them from then on."""

    def __init__(self, device: torch.device) -> None:
        if device.type != "cuda":
            raise InputError("cuda-graphs needs a model on a CUDA device. Pass device='cuda', or drop it.")
        self.device = device
        self._lock = threading.Lock()
        self._pool = torch.cuda.graph_pool_handle()  # graphs take turns, so they share memory
        self._stream = torch.cuda.Stream(device)
        self._recordings: dict[tuple[int, int, int], _Recording] = {}

    def __reduce__(self) -> tuple[type, tuple[torch.device]]:
        """A copy starts with no recordings."""
        return type(self), (self.device,)

    def suits(self, embeds: Tensor) -> bool:
        rows, length, _ = embeds.shape
        is_inference = not (torch.is_grad_enabled() or torch.is_autocast_enabled("cuda"))
        return is_inference and embeds.device == self.device and rows <= _MAX_ROWS and rows * length <= _MAX_TOKENS

    def encode(self, encoder: "Encoder", embeds: Tensor, mask: Tensor) -> Tensor:
        rows, length = mask.shape
        shape = rows, length + -length % _LENGTH_STEP
        key = *shape, next(encoder.parameters()).data_ptr()
        with self._lock, torch.cuda.device(self.device):
            if key not in self._recordings:
                with torch.inference_mode(False), torch.no_grad():  # or later calls could not write to its buffers
                    self._recordings[key] = _Recording(encoder, shape, self._pool, self._stream)
            return self._recordings[key].replay(embeds, mask)
