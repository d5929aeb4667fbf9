"""How weights follow a gradient, and at what rate."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor, nn

from amortix_model.training.distributed import ALONE, ProcessGroup

MOMENTUM = 0.95
ADAM_BETAS = (0.9, 0.99)
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Tuning(NamedTuple):
    """`input_decay` shrinks the embedding, so that a network forgets the inputs that tell it only noise.

    `balance`, times the learning rate, rewards a mixture's mean log weight. Without it, components that start out badly
    lose their weight and never come back. The weight named `fixed` stays as it is.
    """

    weight_decay: float
    input_decay: float = 0.0
    iterations: int = 5  # of Newton-Schulz
    balance: float = 0.0
    fixed: str | None = None


class Optimizer:
    """Muon (Jordan et al. 2024) on the blocks' matrices, and Adam on the rest.

    All state is in tensors that never move, so a step can be saved by name and captured in a CUDA graph.
    """

    def __init__(self, network: nn.Module, tuning: Tuning, processes: ProcessGroup = ALONE) -> None:
        self.network = network
        self.tuning = tuning
        self.processes = processes
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        self.others: list[Tensor] = []
        for name, parameter in network.named_parameters():
            if name == tuning.fixed:
                continue
            is_matrix = name.startswith("blocks.") and name.endswith(".weight")
            (by_shape[parameter.shape] if is_matrix else self.others).append(parameter)
        self.groups = list(by_shape.values())
        self.parameters = [p for group in self.groups for p in group] + self.others
        flat = torch.cat([p.detach().flatten() for p in self.others])
        self.rate = flat.new_zeros(())
        self.state = {"count": flat.new_zeros(()), "mean": torch.zeros_like(flat), "square": torch.zeros_like(flat)}
        for i, group in enumerate(self.groups):
            self.state[f"momentum{i}"] = flat.new_zeros(len(group), *group[0].shape)

    def tensors(self) -> dict[str, Tensor]:
        """The network's and its own, by their names in a checkpoint."""
        weights = {f"network.{name}": tensor for name, tensor in self.network.state_dict().items()}
        return weights | {f"optimizer.{name}": tensor for name, tensor in self.state.items()}

    def step(self, loss: Tensor) -> None:
        gradient = self.processes.mean(torch.cat([g.flatten() for g in torch.autograd.grad(loss, self.parameters)]))
        with torch.no_grad():
            # Clipped to norm 1. A batch whose gradient is not finite adds nothing.
            gradient = torch.nan_to_num(gradient / gradient.norm().clamp(min=1.0), 0.0, 0.0, 0.0)
            sizes = [len(group) * group[0].numel() for group in self.groups]
            *matrices, rest = torch.split(gradient, [*sizes, len(self.state["mean"])])
            for i, (group, part) in enumerate(zip(self.groups, matrices, strict=True)):
                self._muon(group, part, self.state[f"momentum{i}"])
            self._adam(rest)
            if self.tuning.input_decay:
                self.network.get_parameter("embedding.weight").mul_(1 - self.tuning.input_decay * self.rate)

    def _muon(self, group: list[Tensor], gradient: Tensor, momentum: Tensor) -> None:
        gradient = gradient.view_as(momentum)
        momentum.lerp_(gradient, 1 - MOMENTUM)
        update = gradient.lerp(momentum, MOMENTUM)
        update /= update.norm(dim=(1, 2), keepdim=True) + 1e-12
        steps = self.tuning.iterations
        update = (
            orthogonalize(update, steps) if update.shape[1] > update.shape[2] else orthogonalize(update.mT, steps).mT
        )
        update *= 0.2 * max(momentum.shape[1:]) ** 0.5
        update = -self.rate * (update + self.tuning.weight_decay * torch.stack(group))
        torch._foreach_add_(group, list(update.unbind()))

    def _adam(self, gradient: Tensor) -> None:
        count, mean, square = self.state["count"], self.state["mean"], self.state["square"]
        count += 1
        mean.lerp_(gradient, 1 - ADAM_BETAS[0])
        square.lerp_(gradient * gradient, 1 - ADAM_BETAS[1])
        scale = (square / (1 - ADAM_BETAS[1] ** count)).sqrt() + 1e-8
        update = -self.rate / (1 - ADAM_BETAS[0] ** count) * mean / scale
        parts = torch.split(update, [p.numel() for p in self.others])
        torch._foreach_add_(self.others, [u.view_as(p) for u, p in zip(parts, self.others, strict=True)])


def orthogonalize(tall: Tensor, iterations: int) -> Tensor:
    """Newton-Schulz iteration on matrices of norm 1."""
    x = tall.mT
    a, b, c = NEWTON_SCHULZ
    for _ in range(iterations):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT


def clipped_step(optimizer: torch.optim.Optimizer, loss: Tensor, rate: float, max_norm: float) -> None:
    """A step of one of torch's own optimizers."""
    [group] = optimizer.param_groups
    group["lr"] = rate
    optimizer.zero_grad()
    loss.backward()  # type: ignore[no-untyped-call]
    nn.utils.clip_grad_norm_(group["params"], max_norm, foreach=True)
    optimizer.step()


def warmup_steps(most: int, total: int) -> int:
    return min(most, max(1, total // 10))


def linear_rate(peak: float, step: int, total: int, warmup: int = 1, decay_from: int = 0) -> float:
    """The lower of two lines: up to the peak at `warmup`, and from the peak at `decay_from` down to zero."""
    return peak * min((step + 1) / warmup, (total - step) / max(total - decay_from, 1))


def scheduled_rate(peak: float, step: int, total: int, most_warmup: int) -> float:
    """Up to the peak, and from there straight down to zero."""
    warmup = warmup_steps(most_warmup, total)
    return linear_rate(peak, step, total, warmup, decay_from=warmup)
