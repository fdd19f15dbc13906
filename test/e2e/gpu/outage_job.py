"""One rank of a PyTorch job that meets an outage: `flap FREE_MB` goes on exchanging, and `regroup` makes new groups."""

import itertools
import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist

from e2e.gpu import rounds, torch_group
from e2e.gpu.torch_group import RANK, RANKS
from e2e.gpu.torch_job import all_to_all

GROUPS = 5


def exchange(device: torch.device, record: rounds.Record) -> int:
    """Each check copies to pageable memory while NCCL's kernel may be waiting, which holds up the context's copies."""
    sent = sum(all_to_all(device, record, [[length] * RANKS] * RANKS, even=True) for length in (1, 1 << 17))
    total = torch.full((1 << 14,), RANK + 1, dtype=torch.int64, device=device)
    dist.all_reduce(total)
    torch.testing.assert_close(total.cpu(), torch.full((1 << 14,), RANKS * (RANKS + 1) // 2), rtol=0, atol=0)
    return sent


def free_mb() -> int:
    return int(torch.cuda.mem_get_info()[0]) // 10**6


def flap(device: torch.device, leave_mb: int) -> dict[str, object]:
    for _ in range(2):  # after this the job needs no more memory, and both ranks are past their allocations
        exchange(device, lambda _: None)
    ballast = torch.empty((free_mb() - leave_mb) * 10**6 if RANK == 0 else 0, dtype=torch.uint8, device=device)
    marks: list[tuple[float, int]] = []

    def one_round(record: rounds.Record) -> int:
        sent = exchange(device, record)
        marks.append((time.monotonic(), free_mb()))
        return sent

    os.write(1, rounds.run(RANK, one_round).encode())
    del ballast
    times, free = zip(*marks, strict=True)
    stall = max(later - earlier for earlier, later in itertools.pairwise(times))
    return {"stall_s": stall, "free_mb": [free[0], min(free), free[-1]]}


def time_groups(device: torch.device) -> Iterator[float]:
    for _ in range(GROUPS):
        start = time.monotonic()
        received = torch.empty(RANKS << 16, dtype=torch.int64, device=device)
        dist.all_to_all_single(received, torch.full_like(received, RANK), group=dist.new_group())
        torch.testing.assert_close(received.cpu(), torch.arange(RANKS).repeat_interleave(1 << 16), rtol=0, atol=0)
        yield time.monotonic() - start


def regroup(device: torch.device) -> dict[str, object]:
    before = list(time_groups(device))
    Path(os.environ["JOB_FOLDER"], rounds.UNDISTURBED_DONE).touch()
    time.sleep(1)
    after = list(time_groups(device))
    return {"before_s": statistics.median(before), "after_s": statistics.median(after), "worst_s": max(after)}


def main() -> None:
    device = torch_group.join()
    torch_group.leave(flap(device, int(sys.argv[2])) if sys.argv[1] == "flap" else regroup(device))


if __name__ == "__main__":
    main()
