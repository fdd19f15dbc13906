"""One rank of a PyTorch job that reaches all-to-all in each of PyTorch's ways, and then times uneven ones.

Each way has blocks of its own power of two, so that Braid's log shows a choice for it. With --time it also measures.
"""

import statistics
import sys
import time

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

from e2e.gpu import torch_group
from e2e.gpu.torch_group import RANK, RANKS

CALLS = 200
ROUNDS = 7
CYCLES_IN_MS = 1_750_000


def uneven(most):
    """Sizes from half of `most` up to it, and none from rank 1 to rank 2."""
    return lambda source, target: 0 if (source, target) == (1, 2) else most - (source * 5 + target * 3) % 8 * most // 16


class Exchange:
    def __init__(self, bytes_of, device):
        def block(source, target):
            return (torch.arange(bytes_of(source, target)) * 7 + source * RANKS + target).to(torch.uint8)

        self.sent = [bytes_of(RANK, peer) for peer in range(RANKS)]
        self.received = [bytes_of(peer, RANK) for peer in range(RANKS)]
        self.input = torch.cat([block(RANK, peer) for peer in range(RANKS)]).to(device)
        self.expected = torch.cat([block(peer, RANK) for peer in range(RANKS)]).to(device)
        self.output = torch.zeros_like(self.expected)

    def even(self):
        dist.all_to_all_single(self.output, self.input)

    def splits(self):
        dist.all_to_all_single(self.output, self.input, self.received, self.sent)

    def lists(self):
        dist.all_to_all(list(self.output.split(self.received)), list(self.input.split(self.sent)), async_op=True).wait()

    def _functional(self, source):
        return functional.all_to_all_single(source, self.received, self.sent, dist.group.WORLD) + 0

    def functional(self):
        self.output = self._functional(self.input)

    def compiled(self):
        self.output = torch.compile(self._functional, backend="aot_eager", fullgraph=True)(self.input)

    def graph(self):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.splits()
        graph.replay()
        torch.cuda.synchronize()

    def check(self):
        torch.testing.assert_close(self.output, self.expected, rtol=0, atol=0)


def check_callers(device):
    ways = {"even": lambda *_: 40, "splits": uneven(127), "lists": uneven(255), "functional": uneven(511)}
    ways |= {"compiled": uneven(1023), "graph": uneven(2047)}
    for way, bytes_of in ways.items():
        exchange = Exchange(bytes_of, device)
        getattr(exchange, way)()
        exchange.check()
    return list(ways)


def slowest(value, device):
    return torch_group.gather([value], device).max().item()


def stream_microseconds(exchange, device):
    """The stream is held up until the host has given it all the calls, so that Python's own time does not count."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(30 * CYCLES_IN_MS)
    for call in range(20 + CALLS):
        if call == 20:
            start.record()
        exchange.splits()
    end.record()
    end.synchronize()
    exchange.check()
    return slowest(start.elapsed_time(end) * 1e3 / CALLS, device)


def training_step(device):
    """As in a mixture of experts: compute, exchange the counts, read them, and exchange the tokens."""
    counts, tokens = Exchange(lambda *_: 64, device), Exchange(uneven(1 << 20), device)
    steps, start, processor = 100, time.perf_counter(), time.process_time()
    for _ in range(steps):
        torch.cuda._sleep(5 * CYCLES_IN_MS)
        counts.even()
        counts.output.tolist()
        tokens.splits()
    torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
    return slowest(elapsed * 1e6 / steps, device), slowest((time.process_time() - processor) / elapsed, device)


def measure(device):
    sizes = {str(most): uneven(most) for most in (256, 1024, 4096, 1 << 18)}
    sizes["one large"] = lambda source, target: 1 << 18 if target == (source + 1) % RANKS else 1024
    sizes["small and not"] = lambda source, target: 12_000 if target == (source + 1) % RANKS else 3000
    times = {}
    for name, bytes_of in sizes.items():
        exchange = Exchange(bytes_of, device)
        times[name] = statistics.median([stream_microseconds(exchange, device) for _ in range(1 + ROUNDS)][1:])
    times["step"], cores = training_step(device)
    return {"us": times, "cores in a step": cores}


def main():
    device = torch_group.join()
    dist.all_reduce(torch.zeros(1, device=device))
    report = {"ways": check_callers(device), "torch": torch.__version__}
    torch_group.leave(report | (measure(device) if "--time" in sys.argv else {}))


if __name__ == "__main__":
    main()
