"""Braid's choice for PyTorch's all-to-all, as under `braid run --collectives`.

import braid.torch
braid.torch.install()

The choice is made below PyTorch, inside its own collectives. So eager, compiled and functional calls all reach it, and
PyTorch's watchdog, flight recorder and profiler see them as ever.
"""

import warnings

import torch.distributed as dist

from braid._library import BraidError, set_routing

__all__ = ["BraidError", "all_to_all_single", "install", "uninstall"]

all_to_all_single = dist.all_to_all_single


def install(largest_split_bytes: int = 0) -> None:
    """For the NCCL communicators that PyTorch makes from now on. Call it on every rank, before init_process_group.

    Each block is chosen for by its own size, so `largest_split_bytes` need not be given.
    """
    if largest_split_bytes < 0:
        raise ValueError(f"largest_split_bytes is {largest_split_bytes}; give 0 or more")
    if dist.is_initialized():
        warnings.warn(
            "process groups that have already connected stay with NCCL; "
            "call braid.torch.install() before init_process_group",
            stacklevel=2,
        )
    set_routing(True)


def uninstall() -> None:
    """Leaves the communicators that PyTorch makes from now on to NCCL. Call it on every rank."""
    set_routing(False)
