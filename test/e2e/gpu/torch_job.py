"""One rank of an ordinary PyTorch job, under mpirun. Checks every value against one computed locally."""

import copy
import os
from functools import partial

import torch
import torch.distributed as dist

from e2e.gpu import rounds, torch_group
from e2e.gpu.torch_group import RANK, RANKS


def block(source: int, target: int, length: int) -> torch.Tensor:
    """Values that no other pair of ranks, and no other position, has."""
    return torch.arange(length, dtype=torch.int64) + ((source * RANKS + target) << 32)


def all_to_all(device: torch.device, record: rounds.Record, lengths: list[list[int]], *, even: bool) -> int:
    """Sends lengths[source][target] values between each pair, and returns the bytes that left this rank."""
    outgoing = lengths[RANK]
    incoming = [row[RANK] for row in lengths]
    sent = torch.cat([block(RANK, peer, outgoing[peer]) for peer in range(RANKS)]).to(device)
    expected = torch.cat([block(peer, RANK, incoming[peer]) for peer in range(RANKS)])
    received = torch.full_like(expected, -1, device=device)
    dist.all_to_all_single(received, sent, None if even else incoming, None if even else outgoing)
    torch.testing.assert_close(received.cpu(), expected, rtol=0, atol=0)
    record(received.cpu().numpy().tobytes())
    return 8 * (sum(outgoing) - outgoing[RANK])


def train(device: torch.device, record: rounds.Record, steps: int) -> int:
    """Trains with DDP on this rank's samples, and a copy on everyone's. Returns its share of the gradients' bytes."""
    torch.manual_seed(1)
    layers = [torch.nn.Linear(512, 1024), torch.nn.Tanh(), torch.nn.Linear(1024, 256)]
    reference = torch.nn.Sequential(*layers).double().to(device)
    model = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(reference))
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.5) for each in (model, reference)]
    for _ in range(steps):
        inputs = torch.randn(RANKS, 16, 512, dtype=torch.float64).to(device)
        targets = torch.randn(RANKS, 16, 256, dtype=torch.float64).to(device)
        torch.nn.functional.mse_loss(model(inputs[RANK]), targets[RANK]).backward()
        torch.nn.functional.mse_loss(reference(inputs), targets).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        torch.testing.assert_close(list(model.parameters()), list(reference.parameters()), rtol=1e-9, atol=1e-12)
    for parameter in model.parameters():
        record(parameter.detach().cpu().numpy().tobytes())
    size = 8 * sum(int(parameter.numel()) for parameter in reference.parameters())
    return steps * size * 2 * (RANKS - 1) // RANKS


def one_round(device: torch.device, record: rounds.Record) -> int:
    sent = 0
    for length in (1, 1000, 1 << 20):
        sent += all_to_all(device, record, [[length] * RANKS] * RANKS, even=True)
    for unit in (1, 257, 300_001):  # some pairs exchange nothing
        lengths = [[unit * ((source + 2 * target) % 5) for target in range(RANKS)] for source in range(RANKS)]
        sent += all_to_all(device, record, lengths, even=False)
    return sent + train(device, record, steps=5)


def main() -> None:
    device = torch_group.join()
    verdict = rounds.run(RANK, partial(one_round, device))
    dist.destroy_process_group()
    os.write(1, verdict.encode())


if __name__ == "__main__":
    main()
