"""PyTorch's all_to_all_single, by the algorithm that Braid chooses.

import braid.torch
braid.torch.install()
"""

import math
import weakref
from collections.abc import Sequence
from datetime import timedelta

import torch
import torch.distributed as dist

from braid._library import BraidError, Communicator

__all__ = ["BraidError", "all_to_all_single", "install", "uninstall"]

_pytorchs_own = dist.all_to_all_single
_largest_split_bytes = 0


class _Work(dist.Work):  # type: ignore[misc,unused-ignore]
    """As PyTorch's own: waiting holds up the current stream, and not the host."""

    def __init__(self, output: torch.Tensor) -> None:
        super().__init__()
        self._done = torch.cuda.Event()
        self._done.record()
        self._future = torch.futures.Future(devices=[output.device])
        self._future.set_result([output])
        self._device = output.device

    def wait(self, timeout: timedelta | None = None) -> bool:
        torch.cuda.current_stream(self._device).wait_event(self._done)
        return True

    def is_completed(self) -> bool:
        return bool(self._done.query())

    def get_future(self) -> "torch.futures.Future[list[torch.Tensor]]":
        return self._future


class _Group:
    def __init__(self, nccl: int, device: torch.device) -> None:
        self.communicator = Communicator(nccl)
        self.side_stream = torch.cuda.Stream(device)


_groups: "weakref.WeakKeyDictionary[dist.ProcessGroup, _Group]" = weakref.WeakKeyDictionary()


def _find_group(group: dist.ProcessGroup, device: torch.device) -> _Group | None:
    """None if the call is PyTorch's to make. What decides that is the same on all ranks."""
    if dist.distributed_c10d._world.pg_coalesce_state:  # then an NCCL group may be open, whichever group it is for
        return None
    backend = group._get_backend(device)
    # PyTorch makes NCCL's communicator in the group's first collective.
    nccl = backend._comm_ptr() if hasattr(backend, "_comm_ptr") else 0
    if not nccl:
        return None
    known = _groups.get(group)
    if known is not None and known.communicator.nccl == nccl:
        return known
    if torch.cuda.is_current_stream_capturing():
        return None
    _groups[group] = _Group(nccl, device)
    return _groups[group]


def _bytes_by_rank(tensor: torch.Tensor, splits: Sequence[int] | None, ranks: int) -> list[int] | None:
    """None if they do not fit the tensor."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return None
    # All that PyTorch takes. An empty tensor has every format, so a narrower rule would set its rank apart.
    formats = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
    if not tensor.is_cuda or tensor.dim() == 0 or not any(tensor.is_contiguous(memory_format=one) for one in formats):
        return None
    rows = [int(split) for split in (() if splits is None else splits)] or [len(tensor) // ranks] * ranks
    if len(rows) != ranks or sum(rows) != len(tensor) or min(rows) < 0:
        return None
    row_bytes = math.prod(tensor.shape[1:]) * tensor.element_size()
    return [count * row_bytes for count in rows]


def _given(splits: Sequence[int] | None) -> bool:
    return splits is not None and len(splits) > 0


def all_to_all_single(
    output: torch.Tensor,
    input: torch.Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
) -> dist.Work | None:
    """As torch.distributed.all_to_all_single, which gets all that is not for NCCL, and reports bad arguments.

    Every rank of the group must call this one, and either all give split sizes or none does. Wait for an
    asynchronous collective before you pass its tensors to another.
    """

    def forward() -> dist.Work | None:
        return _pytorchs_own(output, input, output_split_sizes, input_split_sizes, group, async_op)

    if torch.compiler.is_compiling() or not dist.is_initialized() or dist.get_rank(group) < 0:
        return forward()
    ranks = dist.get_world_size(group)
    sent = _bytes_by_rank(input, input_split_sizes, ranks)
    received = _bytes_by_rank(output, output_split_sizes, ranks)
    even = not _given(input_split_sizes) and not _given(output_split_sizes)
    if sent is None or received is None or (even and sent != received):
        return forward()
    if input.dtype != output.dtype or input.device != output.device:
        return forward()

    with torch.cuda.device(input.device):
        ours = _find_group(dist.group.WORLD if group is None else group, input.device)
        if ours is None:
            return forward()
        stream = ours.side_stream if async_op else torch.cuda.current_stream()
        if async_op:
            stream.wait_stream(torch.cuda.current_stream())
            input.record_stream(stream)
            output.record_stream(stream)
        source, target = input.data_ptr(), output.data_ptr()
        if even:
            ours.communicator.all_to_all(source, target, sent[0], stream.cuda_stream)
        else:
            ours.communicator.all_to_all_v(source, sent, target, received, _largest_split_bytes, stream.cuda_stream)
        if not async_op:
            return None
        with torch.cuda.stream(stream):
            return _Work(output)


def install(largest_split_bytes: int = 0) -> None:
    """Puts all_to_all_single in the place of torch.distributed's. Call it on every rank, before others import that.

    `largest_split_bytes`, if not 0, promises that no rank ever sends more to one peer in an uneven exchange. It must
    be the same on all ranks, and lets Braid choose algorithms that forward data, such as two-level.
    """
    global _largest_split_bytes
    if largest_split_bytes < 0:
        raise ValueError(f"largest_split_bytes is {largest_split_bytes}; give 0 or more")
    _largest_split_bytes = largest_split_bytes
    dist.all_to_all_single = all_to_all_single


def uninstall() -> None:
    """Gives torch.distributed its own all_to_all_single back."""
    global _largest_split_bytes
    _largest_split_bytes = 0
    dist.all_to_all_single = _pytorchs_own
