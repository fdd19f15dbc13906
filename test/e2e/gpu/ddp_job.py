"""One rank of a data-parallel job whose steps wait for the network. It reports what the rank takes of its host."""

import os
import statistics
import time

import torch

from e2e.gpu import torch_group
from e2e.gpu.torch_group import RANKS

WIDTH, LAYERS = 2048, 6
WARM_UP_STEPS, STEPS = 3, 10


def main() -> None:
    device = torch_group.join()
    layers = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))).to(device)
    model = torch.nn.parallel.DistributedDataParallel(layers)
    inputs = torch.randn(64, WIDTH, device=device)
    seconds, processor = [], []
    for _ in range(WARM_UP_STEPS + STEPS):
        start, used = time.perf_counter(), time.process_time()
        model(inputs).square().mean().backward()
        torch_group.finish(device)
        seconds.append(time.perf_counter() - start)
        processor.append(time.process_time() - used)

    timed = seconds[WARM_UP_STEPS:]
    links = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
    mine = [1e3 * statistics.median(timed), sum(processor[WARM_UP_STEPS:]) / sum(timed), len(links)]
    mine.append(sum("socket:" in link for link in links))
    means = torch_group.gather(mine, device).mean(0).tolist()
    sent = 4 * LAYERS * WIDTH * WIDTH * 2 * (RANKS - 1) * STEPS
    torch_group.leave(
        {"figures": dict(zip(("step", "cores", "descriptors", "sockets"), means, strict=True)), "sent": sent}
    )


if __name__ == "__main__":
    main()
