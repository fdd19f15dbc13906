"""One rank of a PyTorch job that compares braid.torch's all_to_all_single with PyTorch's own.

With --plain it imports nothing of Braid's, as a job under the shim.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from gpu import torch_group
from gpu.torch_group import RANK, RANKS

WIDTH = 33
SPLITS: dict[str, Callable[[int, int], int]] = {
    "skewed": lambda source, target: 1000 if target == 0 else (source * 5 + target * 3) % 7,
    "holes": lambda source, target: 0 if source == 1 or target == RANKS - 1 else 10 + source,
    "empty": lambda source, target: 0,
}
LARGEST_SPLIT_BYTES = 1000 * WIDTH * 8


def rows(count: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.randint(0, 100, (count, WIDTH), device=device).to(dtype)


def compare(own: Callable[..., Any], device: torch.device, rule: Callable[[int, int], int] | None) -> int:
    sent = [rule(RANK, peer) for peer in range(RANKS)] if rule else None
    received = [rule(peer, RANK) for peer in range(RANKS)] if rule else None
    checks = 0
    for dtype in (torch.bfloat16, torch.uint8, torch.complex64):
        for async_op in (False, True):
            source = rows(sum(sent) if sent else 3 * RANKS, dtype, device)
            expected = rows(sum(received) if received else 3 * RANKS, dtype, device)
            output = torch.full_like(expected, 111)
            own(expected, source, received, sent)
            work = dist.all_to_all_single(output, source, received, sent, async_op=async_op)
            if work is not None:
                work.wait()
            torch.testing.assert_close((output, work is not None), (expected, async_op), rtol=0, atol=0)
            checks += 1
    return checks


def installed(device: torch.device) -> int:
    import braid.torch

    own = dist.all_to_all_single
    checks = 0
    for largest in (0, LARGEST_SPLIT_BYTES):
        braid.torch.install(largest)
        checks += sum(compare(own, device, rule) for rule in (None, *SPLITS.values()))
    braid.torch.uninstall()
    return checks


def plain(device: torch.device) -> int:
    sizes = (1, 1001, 1 << 18)
    for each in sizes:
        source = torch.arange(RANKS * each, device=device) * RANKS + RANK
        output = torch.empty_like(source)
        dist.all_to_all_single(output, source)
        expected = torch.cat([source[RANK * each : (RANK + 1) * each] - RANK + peer for peer in range(RANKS)])
        torch.testing.assert_close(output, expected, rtol=0, atol=0)
    return len(sizes)


def main() -> None:
    torch.manual_seed(RANK)
    device = torch_group.join()
    checks = plain(device) if "--plain" in sys.argv else installed(device)
    torch_group.finish(device)
    torch_group.leave({"checks": checks, "torch": torch.__version__})


if __name__ == "__main__":
    main()
