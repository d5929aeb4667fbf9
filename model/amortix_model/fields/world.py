"""A world model: from parameters and an initial state to a trajectory, in the user's own units."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import islice

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from amortix.fields.schema import Fields, FieldSchema, as_array, is_usable
from amortix.simulate.dataset_checks import as_numbers, check_rows
from amortix.spec.arrays import Floats
from amortix.spec.errors import InvalidInput
from amortix.spec.scores import MOST_SCORE
from amortix.spec.transforms import Transform
from amortix.spec.variables import Variable
from amortix_model.fields.config import WorldConfig
from amortix_model.fields.operator import Operator
from amortix_model.fields.stage import seeded

# Rollouts go in batches of about so many cells, which stay in the processor's cache.
BATCH_CELLS = 2**15
# A mode is half kept if true fields have as much of it as white noise of this variance has, when standardized.
FAINT = 3e-5
CPU = torch.device("cpu")


class World:
    """`arrays` holds what `channel_scales` gives and, once it is trained, the operator's weights."""

    def __init__(
        self,
        schema: FieldSchema,
        config: WorldConfig,
        arrays: Mapping[str, np.ndarray],
        device: torch.device = CPU,
        seed: int = 0,
    ) -> None:
        self.schema = schema
        self.config = config
        self.device = device
        self._scales = {name: arrays[name].astype(np.float32) for name in ("centre", "spread", "passband")}
        self.centre, self.spread, passband = self._scales.values()
        inputs = sum(len(variable.labels) or 1 for variable in schema.variables)
        with seeded(seed):
            self.network = Operator(
                schema.shape[1:],
                torch.tensor(passband),
                inputs,
                config.width,
                config.depth,
                config.modes,
                config.periodic,
            )
        if weights := {name: torch.tensor(arrays[name]) for name in arrays.keys() - self._scales.keys()}:
            self.network.load_state_dict(weights)
        self.network.to(device)

    def arrays(self) -> dict[str, np.ndarray]:
        weights = {name: tensor.cpu().numpy().copy() for name, tensor in self.network.state_dict().items()}
        return weights | self._scales

    def copy(self) -> World:
        return World(self.schema, self.config, self.arrays(), self.device)

    def rollout(self, parameters: ArrayLike, initial: ArrayLike) -> Fields:
        """Clean trajectories, as the simulator would give them.

        Args:
            parameters: [rows, parameters], in the declared order.
            initial: [rows, channels, height, width].

        Returns:
            [rows, frames, channels, height, width], from the initial states on.

        Raises:
            InvalidInput: A shape is wrong, a state is not finite, or a parameter is past its bounds.

        Example:
            world.rollout([[0.2, 0.1]], heat.initial(rng)[None])
        """
        schema = self.schema
        states = as_array(initial, "initial")
        rows = as_numbers(Variable("parameters", "data"), parameters)
        if rows.ndim != 2 or not len(rows) or rows.shape[1] != len(schema.variables):
            raise InvalidInput(f"give rows of {', '.join(v.name for v in schema.variables)}", "parameters")
        rows = np.column_stack(
            [column if v.labels else as_numbers(v, column) for v, column in zip(schema.variables, rows.T, strict=True)]
        )
        check_rows(schema.table(), rows, failed=True)
        if states.shape != (len(rows), *schema.shape[1:]) or not is_usable(states):
            raise InvalidInput(f"give finite numbers in the shape {(len(rows), *schema.shape[1:])}", "initial")
        return np.concatenate([fields for _, fields in self.rollouts(rows, states)])

    def rollouts(self, parameters: Floats, initial: Iterable[Fields]) -> Iterator[tuple[slice, Fields]]:
        """A few rows at a time, with their places."""
        frames, _, height, width = self.schema.shape
        size = max(1, BATCH_CELLS * (1 if self.device.type == "cpu" else 32) // (height * width))
        remaining = iter(initial)
        for rows in (slice(start, start + size) for start in range(0, len(parameters), size)):
            starts = np.stack(list(islice(remaining, size)))
            with torch.no_grad(), self.precision():
                films = self.films(parameters[rows])
                states = [self.standardize(starts)]
                for _ in range(frames - 1):
                    states.append(self.network(states[-1], films))
            standard = torch.stack(states, 1).movedim(-1, 2).contiguous().cpu().numpy()
            fields = standard * self.spread[:, None, None] + self.centre[:, None, None]
            fields[:, 0] = starts
            yield rows, fields

    def films(self, parameters: Floats) -> tuple[Tensor, ...]:
        standard = standard_parameters(self.schema.variables, parameters)
        return self.network.modulate(torch.from_numpy(standard).to(self.device))

    def standardize(self, fields: Fields) -> Tensor:
        """With channels last."""
        standard = (fields - self.centre[:, None, None]) / self.spread[:, None, None]
        return torch.from_numpy(standard).to(self.device).movedim(-3, -1).contiguous()

    def precision(self) -> AbstractContextManager[object]:
        """Products are in bfloat16 on a processor that has it. The state itself is always float32."""
        quick = self.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        return torch.autocast("cpu", torch.bfloat16, enabled=quick)


def standard_parameters(variables: Sequence[Variable], parameters: Floats) -> Fields:
    """A number has the variance 1 under its default prior, and each label is a column of 0 or 1."""
    columns = []
    for variable, column in zip(variables, parameters.T, strict=True):
        if variable.labels:
            columns.append(column[:, None] == np.arange(len(variable.labels)))
        else:
            columns.append((MOST_SCORE if variable.prior else 3**0.5) * Transform.of(variable).forward(column)[:, None])
    return np.concatenate(columns, 1, dtype=np.float32)


def channel_scales(fields: Fields) -> dict[str, np.ndarray]:
    """Each channel's mean and standard deviation, and a Wiener filter for the modes that these fields have."""
    centre, spread = fields.mean((0, 1, 3, 4), np.float64), fields.std((0, 1, 3, 4), np.float64)
    spread = np.where(spread > 0, spread, 1.0)
    power = sum((np.abs(np.fft.rfft2(field[1:], norm="ortho")) ** 2).mean(0, np.float64) for field in fields)
    power = power / len(fields) / spread[:, None, None] ** 2
    passband = power / (power + FAINT)
    passband[:, 0, 0] = 1.0
    return {"centre": centre, "spread": spread, "passband": passband}
