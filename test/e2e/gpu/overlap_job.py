"""One rank of a PyTorch job in which rank 0 multiplies matrices while a large all-to-all is on the wire.

It runs NCCL's all-to-all and Braid's in turns. Set BRAID_ALLTOALL=offload; only the second group is made under it.
"""

import json
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

import braid.torch
from e2e.gpu import torch_group
from e2e.gpu.torch_group import RANK, RANKS

SIDE = 8192
PRODUCTS = 40
PEER_BYTES = 64 << 20
ROUNDS = 5


class Bench:
    def __init__(self, device: torch.device) -> None:
        self._matrix = torch.randn(SIDE, SIDE, device=device, dtype=torch.bfloat16)
        self._source = torch.full((RANKS * PEER_BYTES,), RANK, device=device, dtype=torch.uint8)
        self._output = torch.empty_like(self._source)
        self._stream = torch.cuda.Stream()

    def teraflops(self) -> float:
        with torch.cuda.stream(self._stream):
            start = time.perf_counter()
            for _ in range(PRODUCTS):
                torch.mm(self._matrix, self._matrix)
            self._stream.synchronize()
        return PRODUCTS * 2 * SIDE**3 / (time.perf_counter() - start) / 1e12

    def beside(self, exchange: Callable[..., Any] | None) -> tuple[float, float]:
        """The rate of the products, and the milliseconds of the exchange."""
        self._output.fill_(255)
        dist.barrier()
        torch.cuda.synchronize()
        start = time.perf_counter()
        if exchange:
            exchange(self._output, self._source)
        time.sleep(0.02)  # until every rank's kernel runs
        rate = self.teraflops() if RANK == 0 else 0.0
        if exchange and RANK == 0 and torch.cuda.current_stream().query():
            raise RuntimeError("the exchange ended before the products did; use slower rails")
        torch.cuda.synchronize()
        elapsed = time.perf_counter() - start
        if exchange and not all((block == peer).all() for peer, block in enumerate(self._output.chunk(RANKS))):
            raise RuntimeError("the exchange gave wrong bytes")
        return rate, elapsed * 1e3

    def blocks(self, exchange: Callable[..., Any]) -> dict[str, int]:
        """The thread blocks of each kernel that it launches, if the profiler works here."""
        trace = Path(os.environ["JOB_FOLDER"], f"trace-{RANK}.json")
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            exchange(self._output, self._source)
            torch.cuda.synchronize()
        profile.export_chrome_trace(str(trace))
        kernels = [event for event in json.loads(trace.read_text())["traceEvents"] if event.get("cat") == "kernel"]
        return {kernel["name"].partition("(")[0]: kernel["args"]["grid"][0] for kernel in kernels}


def main() -> None:
    bench = Bench(torch_group.join())
    dist.barrier()
    braid.torch.install()
    exchanges: dict[str, Callable[..., Any]] = {
        "nccl": dist.all_to_all_single,
        "offload": partial(dist.all_to_all_single, group=dist.new_group()),
    }
    sides = {"alone": None, **exchanges}
    rounds = [{name: bench.beside(exchange) for name, exchange in sides.items()} for _ in range(1 + ROUNDS)][1:]
    report = {
        "tflops": {name: statistics.median(row[name][0] for row in rounds) for name in sides},
        "exchange_ms": {name: statistics.median(row[name][1] for row in rounds) for name in exchanges},
        "blocks": {name: bench.blocks(exchange) for name, exchange in exchanges.items()},
    }
    torch_group.leave(report)


if __name__ == "__main__":
    main()
