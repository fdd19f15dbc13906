"""What the PyTorch jobs share: each is one rank under mpirun, with --cpu tries itself on Gloo, and with
--install calls braid.torch.install().
"""

import json
import os
import sys
from collections.abc import Mapping
from datetime import timedelta

import torch
import torch.distributed as dist

RANK = int(os.environ["OMPI_COMM_WORLD_RANK"])
RANKS = int(os.environ["OMPI_COMM_WORLD_SIZE"])


def join(store_name: str = "torch-store", timeout: timedelta | None = None) -> torch.device:
    if "--install" in sys.argv:
        import braid.torch

        braid.torch.install()
    cpu = "--cpu" in sys.argv
    device = torch.device("cpu" if cpu else "cuda:0")
    if not cpu:
        torch.cuda.set_device(device)
    torch.set_num_threads(1)
    store = f"file://{os.environ['JOB_FOLDER']}/{store_name}"
    dist.init_process_group("gloo" if cpu else "nccl", init_method=store, rank=RANK, world_size=RANKS, timeout=timeout)
    return device


def finish(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()


def gather(values: list[float], device: torch.device) -> torch.Tensor:
    """A row for each rank."""
    rows = torch.zeros(RANKS, len(values), dtype=torch.float64)
    rows[RANK] = torch.tensor(values, dtype=torch.float64)
    rows = rows.to(device)
    dist.all_reduce(rows)
    return rows.cpu()


def leave(report: Mapping[str, object]) -> None:
    dist.destroy_process_group()
    if RANK == 0:
        os.write(1, f"report: {json.dumps(report)}\n".encode())
