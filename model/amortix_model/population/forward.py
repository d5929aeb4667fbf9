"""From a population to what each row would print.

A population is a vector of its unknowns, each in SDs of its prior from that prior's mean. Values are in units of their
outputs' knees, so that float32 is enough whatever the user's units.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy import special
from scipy.stats import qmc
from torch import Tensor

from amortix.populations.parameters import Variation
from amortix.populations.rows import arm_of, statistic_of
from amortix.populations.wire import Normal, Question
from amortix.schema import Floats
from amortix_model.population.emulator import Emulator
from amortix_model.population.printing import Cell, Printer

# Patients beyond the pool are followed for half its width more, and then held there.
FARTHEST_INPUT = 2.0


@dataclass(frozen=True)
class Cloud:
    """Correlated standard normals [members, latents], and each series' standard noise [series, members]."""

    normals: Tensor
    noise: Tensor


class Forward:
    """An arm is a combination of settings, and a series is one output in one arm."""

    def __init__(self, emulator: Emulator, variation: Variation, question: Question) -> None:
        self.emulator, self.variation, self.rows, pool = emulator, variation, question.rows, emulator.pool
        arms = list(dict.fromkeys(map(arm_of, self.rows)))
        places = [(arms.index(arm_of(row)), pool.outputs.index((row.readout, row.time))) for row in self.rows]
        series = sorted(set(places))
        self.cells = [Cell(series.index(p), row.n, statistic_of(row)) for p, row in zip(places, self.rows, strict=True)]
        self.arm, self.output = map(torch.tensor, zip(*series, strict=True))
        self.knees: Floats = emulator.knees[[output for _, output in places]]
        self._settings = torch.tensor(np.array([pool.settings(dict(arm)) for arm in arms])).float()
        self._noisy = bool(emulator.network.noisy.any())

        readouts = list(dict.fromkeys(row.readout for row in self.rows))
        self._readout = torch.tensor([readouts.index(pool.outputs[output][0]) for _, output in series])
        parameters, layer = variation.parameters, question.discrepancy or ()
        # A spread of exp(-30) is none.
        priors = [p.centre for p in parameters] + [p.log_spread or Normal(-30, 0) for p in parameters]
        priors += [Normal(0, sd) for sd in layer for _ in readouts]
        self._parts = [len(parameters)] * 2 + [len(readouts)] * len(layer)
        self._means, sds = np.array([(prior.mean, prior.sd) for prior in priors]).T
        self._sds = np.diag(sds)[sds > 0]
        self.size = len(self._sds)
        self._affine = torch.tensor(self._means).float(), torch.tensor(self._sds).float()
        self._inputs = _Inputs(emulator, variation)

        self._rng, most = np.random.default_rng([question.seed, 1]), max(row.n for row in self.rows)
        wanted = max(8 * most, 512 if self._noisy or len(parameters) > 4 else 256)
        self.cloud = self._cloud(min(wanted, 4096))
        self.printer = Printer(self.cells, len(self.cloud.normals))
        # Whole patients are resampled from a far larger one, whose noise is the simulator's own.
        normals = self._cloud(max(32 * most, 8192)).normals
        chosen = self._rng.integers(len(emulator.noise), size=(len(arms), len(normals)))
        noise = emulator.noise[chosen[self.arm.numpy()], self.output.numpy()[:, None]]
        self.crowd = Cloud(normals, torch.tensor(noise).float())

    def unpack(self, points: Floats) -> dict[str, Floats]:
        """As a result holds them."""
        parts = np.split(self._means + points @ self._sds, np.cumsum(self._parts)[:-1], -1)
        found = dict(zip(("centres", "spreads", "offsets", "widths"), parts, strict=False))
        found |= {key: np.exp(found[key]) for key in ("spreads", "widths") if key in found}
        found["spreads"] *= [bool(parameter.log_spread) for parameter in self.variation.parameters]
        return found

    def __call__(self, points: Tensor) -> Tensor:
        """[points, unknowns] to [points, rows]."""
        return self.printer(self.values(points, self.cloud))

    def inputs(self, points: Tensor, cloud: Cloud) -> Tensor:
        """[points, arms, members, inputs]."""
        return self._with_settings(self._latents(self._split(points), cloud), self._settings)

    def values(self, points: Tensor, cloud: Cloud) -> Tensor:
        """[points, series, members]."""
        parts = self._split(points)
        latents, network, outputs = self._latents(parts, cloud), self.emulator.network, len(self.emulator.knees)
        if len(self._settings) * len(cloud.normals) * len(points) <= 2**17:
            given = network(self._with_settings(latents, self._settings)).transpose(2, 3).flatten(1, 2)
            stride = given.shape[1] // len(self._settings)
            given = given.index_select(1, self._columns(self.arm * stride + self.output, outputs))
            link, log_noise = given[:, : len(self.output)], given[:, len(self.output) :]
        else:
            pieces = []
            for arm, settings in enumerate(self._settings):
                given = network(self._with_settings(latents, settings[None]))[:, 0].mT
                pieces.append(given[:, self._columns(self.output[self.arm == arm], outputs)].chunk(1 + self._noisy, 1))
            link, log_noise = (torch.cat([piece[i] for piece in pieces], 1) for i in (0, -1))
        values = link.sinh()
        if self._noisy:
            values = values + link.cosh() * log_noise.exp() * cloud.noise
        return values if len(parts) == 2 else self._with_discrepancy(values, *parts[2:])

    def _columns(self, links: Tensor, outputs: int) -> Tensor:
        return torch.cat([links, links + outputs]) if self._noisy else links

    def _split(self, points: Tensor) -> list[Tensor]:
        return list(torch.addmm(self._affine[0], points, self._affine[1])[:, None].split_with_sizes(self._parts, -1))

    def _latents(self, parts: list[Tensor], cloud: Cloud) -> Tensor:
        scaled = torch.addcmul(parts[0], parts[1].exp(), cloud.normals)
        return self._inputs(scaled).clamp(-FARTHEST_INPUT, FARTHEST_INPUT)[:, None]

    def _with_settings(self, latents: Tensor, settings: Tensor) -> Tensor:
        if not settings.shape[1]:
            return latents
        shape = (len(latents), len(settings), latents.shape[2], -1)
        return torch.cat([latents.expand(shape), settings[:, None].expand(shape)], -1)

    def _with_discrepancy(self, values: Tensor, offsets: Tensor, log_widths: Tensor) -> Tensor:
        """Each series widens about its own level, so that a width moves no level and an offset widens nothing."""
        link = values.asinh()
        level, widths = link.mean(-1, keepdim=True), log_widths.mT[:, self._readout].exp()
        return (level + widths * (link - level)).clamp(-20, 20).sinh() * offsets.mT[:, self._readout].exp()

    def _cloud(self, least: int) -> Cloud:
        latents, power = len(self.variation.parameters), (least - 1).bit_length()
        places = qmc.Sobol(latents + len(self.output) * self._noisy, seed=self._rng).random_base2(power)
        # In the middle of its slice, each member stands for exactly as many patients as any other.
        normals = special.ndtri((np.floor(places * 2**power) + 0.5) / 2**power)
        normals /= normals.std(0)
        noise = torch.tensor(normals[:, latents:].T).float()
        if self._noisy:
            noise *= self.emulator.network.noisy[self.output, None]
        return Cloud(torch.tensor(normals[:, :latents] @ self.variation.factor.T).float(), noise)


class _Inputs:
    """From the parameters' own scales to the emulator's inputs, which are on the scales that the pool was drawn on."""

    def __init__(self, emulator: Emulator, variation: Variation) -> None:
        self._parameters = variation.parameters
        self._logs = [v.scale == "log" for v in emulator.pool.schema.parameters if v.role == "latent"]
        ends = [np.log(p.bounds) if log else p.bounds for p, log in zip(self._parameters, self._logs, strict=True)]
        low, high = np.array(ends).T
        self._slope, self._start = torch.tensor(2 / (high - low)).float(), torch.tensor((high + low) / (low - high))
        self._start = self._start.float()
        self._same = all(self._logs) and all(p.scale == "log" for p in self._parameters)

    def __call__(self, scaled: Tensor) -> Tensor:
        if not self._same:
            columns = []
            for column, parameter, log in zip(scaled.unbind(-1), self._parameters, self._logs, strict=True):
                low, high = parameter.limits
                if parameter.scale == "logit":
                    column = low + (high - low) * column.clamp(min=-60).sigmoid()
                    columns.append(column.log() if log else column)
                else:
                    columns.append(column if log else column.clamp(max=60).exp())
            scaled = torch.stack(columns, -1)
        return torch.addcmul(self._start, scaled, self._slope)
