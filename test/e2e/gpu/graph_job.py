"""One rank of a decoding job: it times single replays of CUDA graphs that hold an all-to-all, and then may idle."""

import gc
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist

from e2e.gpu import torch_group
from e2e.gpu.torch_group import RANK, RANKS
from support.rigs import idle
from support.rigs.contest import size_name

SIZES = (16 << 10, 64 << 10, 256 << 10, 1 << 20)  # of a rank's whole buffer
WARM_UP, TIMED, CHECKED = 50, 1000, 10


def capture(operation: Callable[[], object], device: torch.device) -> Callable[[], object]:
    if device.type != "cuda":
        return operation
    operation()  # NCCL connects on first use, which cannot be captured
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    # The process group's watchdog makes CUDA calls meanwhile.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        operation()
    replay: Callable[[], object] = graph.replay
    return replay


def time_replays(size: int, device: torch.device) -> list[float]:
    length = size // 4 // RANKS

    def blocks(pairs: list[tuple[int, int]]) -> torch.Tensor:
        parts = [torch.arange(length, dtype=torch.int32) + (source * RANKS + to) * length for source, to in pairs]
        return torch.cat(parts).to(device)

    sent, expected = blocks([(RANK, peer) for peer in range(RANKS)]), blocks([(peer, RANK) for peer in range(RANKS)])
    received = torch.empty_like(sent)
    replay = capture(partial(dist.all_to_all_single, received, sent), device)
    microseconds = []
    for _ in range(WARM_UP + TIMED):
        start = time.perf_counter()
        replay()
        torch_group.finish(device)
        microseconds.append((time.perf_counter() - start) * 1e6)
    for turn in range(CHECKED):
        if not torch.equal(received, expected + turn):
            raise ValueError(f"a replay of {size} B gave wrong values")
        sent += 1
        replay()
    torch_group.finish(device)
    return microseconds[WARM_UP:]


def main() -> None:
    device = torch_group.join()
    figures: dict[str, float] = {}
    for size in SIZES:
        times = torch_group.gather(time_replays(size, device), device)
        figures |= {f"{size_name(size)}/p{cut}": times.quantile(cut / 100).item() for cut in (50, 99)}
    gc.collect()  # a communicator cannot end while a graph holds it
    report: dict[str, object] = {"figures": figures, "sent": sum(SIZES) * (RANKS - 1) * TIMED}
    if "--idle" in sys.argv:
        report["idle"] = torch_group.gather(list(idle.measure()), device).tolist()
    torch_group.leave(report)


if __name__ == "__main__":
    main()
