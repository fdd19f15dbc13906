"""One rank of a mixture-of-experts training job, with the experts spread over the ranks. Times its steps."""

import time
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch.nn import functional

from e2e.gpu import torch_group
from e2e.gpu.torch_group import RANK, RANKS

LAYERS, LOCAL_EXPERTS, CHOICES = 2, 2, 2
WARM_UP_STEPS, TIMED_STEPS = 3, 8
LEARNING_RATE = 0.5


@dataclass
class Traffic:
    checksum: torch.Tensor  # of what was sent less what was received, so 0 over all ranks
    sent: int = 0  # bytes to other ranks
    rows: int = 0  # given to this rank's experts

    def exchange(self, rows: torch.Tensor, outgoing: list[int], incoming: list[int]) -> torch.Tensor:
        rows = rows.detach().contiguous()
        received = rows.new_empty(sum(incoming), rows.shape[1])
        dist.all_to_all_single(received, rows, incoming, outgoing)
        self.checksum += rows.view(torch.int16).sum() - received.view(torch.int16).sum()
        self.sent += (sum(outgoing) - outgoing[RANK]) * rows.shape[1] * rows.element_size()
        return received


class Exchange(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: torch.autograd.function.FunctionCtx,
        rows: torch.Tensor,
        outgoing: list[int],
        incoming: list[int],
        traffic: Traffic,
    ) -> torch.Tensor:
        context.way_back = traffic, incoming, outgoing
        return traffic.exchange(rows, outgoing, incoming)

    @staticmethod
    def backward(
        context: torch.autograd.function.FunctionCtx, gradient: torch.Tensor
    ) -> tuple[torch.Tensor, None, None, None]:
        traffic, outgoing, incoming = context.way_back
        return traffic.exchange(gradient, outgoing, incoming), None, None, None


class Layer:
    """A dense part and a router that all ranks share, and this rank's experts."""

    def __init__(self, width: int, device: torch.device, traffic: Traffic) -> None:
        def linear(inputs: int, outputs: int) -> torch.nn.Module:
            return torch.nn.Linear(inputs, outputs, device=device)

        self._traffic = traffic
        self._dense, self._router = linear(width, width), linear(width, RANKS * LOCAL_EXPERTS)
        with torch.no_grad():  # some experts are more popular, as in a trained model
            self._router.bias.copy_(torch.linspace(0.2, -0.2, RANKS * LOCAL_EXPERTS))
        self._experts = [
            torch.nn.Sequential(linear(width, 4 * width), torch.nn.GELU(), linear(4 * width, width))
            for _ in range(LOCAL_EXPERTS)
        ]
        self.shared = [*self._dense.parameters(), *self._router.parameters()]
        self.own = [parameter for expert in self._experts for parameter in expert.parameters()]

    def __call__(self, tokens: torch.Tensor) -> torch.Tensor:
        width = tokens.shape[1]
        tokens = tokens + self._dense(functional.layer_norm(tokens, [width]))
        normal = functional.layer_norm(tokens, [width])
        weights, experts = self._router(normal).float().softmax(1).topk(CHOICES)
        # Rows are only ever permuted, since adding to repeated indices would differ from run to run.
        order = experts.flatten().argsort(stable=True)
        rows = normal.bfloat16().unsqueeze(1).expand(-1, CHOICES, -1).reshape(-1, width)[order]

        wanted = experts.flatten().bincount(minlength=RANKS * LOCAL_EXPERTS)
        offered = torch.empty_like(wanted)
        dist.all_to_all_single(offered, wanted)
        outgoing, incoming = (counts.view(RANKS, -1).sum(1).tolist() for counts in (wanted, offered))
        self._traffic.rows += sum(incoming)
        rows = self._apply_experts(Exchange.apply(rows, outgoing, incoming, self._traffic), offered.tolist())
        rows = Exchange.apply(rows, incoming, outgoing, self._traffic)
        return tokens + (rows[order.argsort()].view(-1, CHOICES, width) * weights.unsqueeze(2)).sum(1)

    def _apply_experts(self, rows: torch.Tensor, counts: list[int]) -> torch.Tensor:
        """The rows come by rank, and then by expert."""
        pieces = list(rows.split(counts))
        for index, expert in enumerate(self._experts):
            mine = slice(index, None, LOCAL_EXPERTS)
            pieces[mine] = expert(torch.cat(pieces[mine])).split(counts[mine])
        return torch.cat(pieces)


def main() -> None:
    device = torch_group.join()
    length, width = (2048, 2048) if device.type == "cuda" else (256, 64)
    traffic = Traffic(torch.zeros((), dtype=torch.int64, device=device))
    torch.manual_seed(1 + RANK)
    layers = [Layer(width, device, traffic) for _ in range(LAYERS)]
    shared = [parameter for layer in layers for parameter in layer.shared]
    own = [parameter for layer in layers for parameter in layer.own]
    for parameter in shared:
        dist.broadcast(parameter.detach(), 0)

    seconds, losses = [], []
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        inputs = torch.randn(length, width, device=device)
        torch_group.finish(device)
        start = time.perf_counter()
        with torch.autocast(device.type, torch.bfloat16):
            tokens = inputs
            for layer in layers:
                tokens = layer(tokens)
        loss = functional.mse_loss(tokens, inputs.tanh())
        (loss / RANKS).backward()
        bucket = torch.cat([parameter.grad.flatten() for parameter in shared])
        dist.all_reduce(bucket)
        traffic.sent += bucket.numel() * bucket.element_size() * 2 * (RANKS - 1) // RANKS
        gradients = [*bucket.split([parameter.numel() for parameter in shared]), *(one.grad for one in own)]
        with torch.no_grad():  # torch.optim takes seconds to import
            for parameter, gradient in zip(shared + own, gradients, strict=True):
                parameter.sub_(gradient.view_as(parameter), alpha=LEARNING_RATE)
                parameter.grad = None
        torch_group.finish(device)
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())

    checksums, sent, rows = torch_group.gather([traffic.checksum.item(), traffic.sent, traffic.rows], device).T
    if checksums.sum() != 0:
        raise ValueError("the tokens that arrived are not those that were sent")
    report = {
        "step_ms": (1e3 * torch_group.gather(seconds[WARM_UP_STEPS:], device).amax(0)).tolist(),
        "losses": torch_group.gather(losses, device).mean(0).tolist(),
        "busiest": (rows.max() / rows.mean()).item(),
        "sent": int(sent.sum()),
    }
    torch_group.leave(report)


if __name__ == "__main__":
    main()
