"""One rank of a PyTorch job that destroys its process group and makes another, as elastic jobs and test suites do."""

import json
import os
from pathlib import Path

import torch
import torch.distributed as dist

from e2e.gpu import torch_group
from e2e.gpu.torch_group import RANK, RANKS
from e2e.gpu.torch_job import all_to_all

GROUPS = 3


def braid_files() -> set[str]:
    mappings = Path("/proc/self/maps").read_text().splitlines()
    return {line[line.index("/") :] for line in mappings if line.endswith("-braid.so")}


def use_group(number: int, files: set[str]) -> int:
    """Returns the bytes that left this rank in its all-to-all."""
    device = torch_group.join(f"torch-store-{number}")
    sent = all_to_all(device, lambda _: None, [[1 << 18] * RANKS] * RANKS, even=True)
    total = torch.full((1 << 16,), RANK + number, dtype=torch.int64, device=device)
    dist.all_reduce(total)
    expected = torch.full((1 << 16,), sum(range(RANKS)) + RANKS * number, dtype=torch.int64)
    torch.testing.assert_close(total.cpu(), expected, rtol=0, atol=0)
    files |= braid_files()
    dist.destroy_process_group()
    return sent


def main() -> None:
    sent: list[int] = []
    files: set[str] = set()
    error = ""
    try:
        for number in range(GROUPS):
            sent.append(use_group(number, files))
    except RuntimeError as raised:  # NCCL's refusal, which a control expects; wrong values are no RuntimeError
        error = " ".join(str(raised).split())[:300]
    report = {"left": GROUPS - len(sent), "sent": sent, "files": sorted(files), "error": error}
    os.write(1, f"report: {json.dumps(report)}\n".encode())
    if error:
        os._exit(0)  # a group that was only half made may never end


if __name__ == "__main__":
    main()
