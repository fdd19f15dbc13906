"""One rank of a PyTorch program that is right on stock NCCL, and in which a collective library can easily go wrong.

hazard_job.py HAZARD [VARIANT] [--install]

Each rank that gets through says "is right". The test ends rank 1 of some by writing $JOB_FOLDER/ended.
"""

import ctypes
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

os.environ["TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC"] = "500"
if sys.argv[1] == "failure":
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"  # as _abort_process_group asks

import torch
import torch.distributed as dist

from e2e.gpu import torch_group
from e2e.gpu.torch_group import RANK, RANKS

DEVICE = torch.device("cuda:0")
MIB = 1 << 20


def blocks(count, step=0):
    """An input, and the output that it should give."""

    def block(source, target):
        return torch.arange(count, dtype=torch.int64) + ((step * RANKS + source) * RANKS + target << 32)

    sent = torch.cat([block(RANK, peer) for peer in range(RANKS)])
    return sent.to(DEVICE), torch.cat([block(peer, RANK) for peer in range(RANKS)])


def require_equal(received, expected):
    torch.testing.assert_close(received.cpu(), expected, rtol=0, atol=0)


def exchange(count=1024):
    sent, expected = blocks(count)
    received = torch.full_like(sent, -1)
    dist.all_to_all_single(received, sent)
    require_equal(received, expected)


def backend():
    return dist.group.WORLD._get_backend(DEVICE)


def stay_away():
    while not Path(os.environ["JOB_FOLDER"], "ended").exists():
        time.sleep(0.1)
    os._exit(0)


def in_group(_variant):
    exchange()
    sent, expected = blocks(1024, step=1)
    received = torch.full_like(sent, -1)
    backend()._group_start()
    dist.all_to_all_single(received, sent)
    backend()._group_end()
    require_equal(received, expected)


def after_async(variant):
    """Nothing but NCCL's order makes the exchange wait for the sum."""
    for late in (False, True):  # the first round connects and loads all kernels
        data = torch.full((RANKS * 4096,), RANK + 1.0, device=DEVICE)
        received = torch.zeros_like(data)
        torch.cuda.synchronize()
        time.sleep(1 if late and RANK != 0 else 0)
        works = (
            dist.all_reduce(data, async_op=True),
            dist.all_to_all_single(received, data, async_op=variant == "async"),
        )
        for work in filter(None, works):
            work.wait()
        require_equal(received, torch.full(data.shape, RANKS * (RANKS + 1) / 2))


def diverge(variant):
    """Rank 0 alone gives no split sizes, or reaches Dynamo's limit of recompilations and goes on eagerly."""

    def layer(sent, tokens):
        received = torch.empty_like(sent)
        splits = [1024] * RANKS if variant == "splits" and RANK != 0 else None
        dist.all_to_all_single(received, sent, splits, splits)
        return received, tokens * 2

    run = layer if variant == "splits" else torch.compile(layer, backend="eager", dynamic=False)
    for step in range(12):
        sent, expected = blocks(1024, step)
        require_equal(run(sent, torch.ones(2 + (step if RANK == 0 else 0), device=DEVICE))[0], expected)


def registered(variant):
    version = ctypes.c_int()
    ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(version))
    if variant == "input" and version.value < 22902:
        sys.exit("needs NCCL 2.29.2 or later in PyTorch: before it, one registered buffer is wrong on stock too")
    sent, expected = blocks(MIB // 8)
    received = torch.full_like(sent, -1)
    register = ctypes.CDLL("libnccl.so.2").ncclCommRegister
    register.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
    for tensor in {"both": [sent, received], "input": [sent], "neither": []}[variant]:
        assert register(backend()._comm_ptr(), tensor.data_ptr(), tensor.nbytes, ctypes.byref(ctypes.c_void_p())) == 0
    dist.all_to_all_single(received, sent)
    torch.cuda.synchronize()  # a copy that waited in the driver would keep the simulated NIC out of it
    require_equal(received, expected)


def growth(_variant):
    """The ranks share the GPU with nobody else."""

    def free():
        torch.cuda.synchronize()
        dist.barrier(device_ids=[0])
        seen = torch.cuda.mem_get_info()[0]
        dist.barrier(device_ids=[0])
        return seen

    exchange(1 << 15)
    sent = torch.zeros(68 * MIB, dtype=torch.uint8, device=DEVICE)
    received = torch.empty_like(sent)
    before = free()
    for size in (64 * MIB, 68 * MIB):
        dist.all_to_all_single(received[:size], sent[:size])
    taken = (before - free()) / RANKS
    assert taken < 16 * MIB, f"the calls took {taken / MIB:.0f} MiB on each rank"


def absent(_variant):
    """The watchdog must end rank 0."""
    exchange()
    stay_away() if RANK != 0 else exchange()


def failure(variant):
    exchange()
    if RANK != 0 and variant == "death":
        time.sleep(1)
        os._exit(0)
    if RANK != 0:
        time.sleep(3) if variant == "late" else stay_away()
    if variant == "late":
        return exchange()
    sent, _ = blocks(1024)
    dist.all_to_all_single(torch.empty_like(sent), sent)
    time.sleep(3)
    if variant == "revoke":
        assert ctypes.CDLL("libnccl.so.2").ncclCommRevoke(ctypes.c_void_p(backend()._comm_ptr()), 0) == 0
    else:
        dist.distributed_c10d._abort_process_group()
    require_equal(torch.ones(4, device=DEVICE).sum(), torch.tensor(4.0))


def main():
    hazard, variant = sys.argv[1:3]
    torch_group.join(timeout=timedelta(seconds=8 if hazard == "absent" else 600))
    dist.all_reduce(torch.zeros(1, device=DEVICE))
    torch.cuda.synchronize()
    globals()[hazard](variant)
    os.write(1, f"rank {RANK} is right\n".encode())
    time.sleep(1)  # so that the peers get what is still on its way
    os._exit(0)


if __name__ == "__main__":
    main()
