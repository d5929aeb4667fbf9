"""Points and beliefs as the network's tokens: the same code in training and in serving."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from amortix.spec.arrays import NO_VALUE
from amortix.spec.scores import MOST_SCORE
from amortix.spec.transforms import Transform
from amortix.spec.variables import Variable
from amortix_model import plugins
from amortix_model.encoding import layout as col
from amortix_model.encoding.calendar import CalendarScaler
from amortix_model.encoding.context import Beliefs
from amortix_model.encoding.layout import Floats, Layout, NetworkSettings, Tokens
from amortix_model.encoding.scaling import Frame, Scaler


class Codec:
    def __init__(
        self,
        variables: Sequence[Variable],
        scaling: Mapping[str, tuple[float, float]],
        network: NetworkSettings | None = None,
    ) -> None:
        """`scaling` holds the centre and spread of data variables; bounds map the rest to [-1, 1]."""
        self.layout = layout = Layout(variables, network)
        self.transform = Transform.of_all(variables, scaling)
        usual = CalendarScaler if layout.has_calendar else Scaler
        self.scaler: Scaler = plugins.first("scalers", layout, self.transform) or usual(layout, self.transform)
        self._parameters = np.array(layout.parameters, np.int64)
        self._any_doubt = bool(layout.doubt.any())

    def tokens(self, points: Floats, frame: Frame, role: int) -> Tokens:
        """Points [rows, n, columns] as tokens that carry their values."""
        layout = self.layout
        var = points[..., col.POINT_VAR].astype(np.int64)
        tokens = self._blanks(points, frame, role)
        z = frame.transform(np.arange(len(var))[:, None], var).forward(points[..., col.POINT_VALUE])
        if layout.most_labels:
            categorical = layout.is_categorical[var]
            tokens[..., col.LABEL] = np.where(categorical, layout.first_label[var] + layout.positions(var, z), 0.0)
            z = np.where(categorical, 0.0, z)
        tokens[..., col.VALUE] = z.clip(-col.LARGEST_VALUE, col.LARGEST_VALUE)
        if layout.may_lack_number.any():
            tokens[(points[..., col.POINT_VALUE] == NO_VALUE) & layout.may_lack_number[var], col.VALUE] = NO_VALUE
        return tokens

    def queries(self, points: Floats, frame: Frame, header: Tokens) -> Tokens:
        """Points as questions. A question about a latent repeats that latent's prior."""
        var = points[..., col.POINT_VAR].astype(np.int64)
        tokens = self._blanks(points, frame, col.QUERY)
        row, place = np.nonzero(self.layout.is_latent[var])
        if len(row):
            stated = header[row, self.layout.slot[var[row, place]]]
            # A known latent has no prior. Its answer goes unused, but must stay finite.
            tokens[row, place, col.SPREAD :] = stated[:, col.SPREAD :] * (stated[:, col.ROLE, None] == col.PRIOR)
            if self._any_doubt:
                # The answer is set relative to this spread, and must be able to leave a doubted prior.
                doubt = self.layout.doubt[var[row, place]]
                own = tokens[row, place, col.SPREAD]
                precision = np.where(self.layout.is_declared[var[row, place]], MOST_SCORE**2, 3)
                tokens[row, place, col.SPREAD] = np.sqrt((1 - doubt) * own**2 + doubt / precision)
        return tokens

    def header(self, beliefs: Beliefs, frame: Frame | None = None) -> Tokens:
        """Each row's header tokens. Only a model with a domain needs the context's `frame`."""
        layout = self.layout
        chosen = self._parameters
        known = beliefs.known[:, chosen]
        rows = len(known)
        header = np.zeros((rows, layout.header_size, layout.token_size), np.float32)
        header[:, 0, col.VAR] = len(layout.variables)
        tokens = header[:, 1:]
        features = beliefs.features[:, chosen]
        tokens[..., col.VAR] = chosen
        tokens[..., col.ROLE] = col.PRIOR
        tokens[..., col.SPREAD : col.X] = features[..., :2]
        tokens[..., layout.probs : layout.cycle_start] = features[..., 2:]

        if (is_known := ~np.isnan(known)).any():
            points = np.zeros((rows, len(chosen), layout.point_size))
            points[..., col.POINT_VAR] = chosen
            points[..., col.POINT_VALUE] = np.where(is_known, known, 1.0)
            given = self.tokens(points, frame or self.scaler.frame(points, np.zeros(rows, np.int64)), col.GIVEN)
            tokens[is_known] = given[is_known]
        return header

    def _blanks(self, points: Floats, frame: Frame, role: int) -> Tokens:
        """Points as tokens without their values."""
        layout = self.layout
        var = points[..., col.POINT_VAR].astype(np.int64)
        tokens = np.zeros((*var.shape, layout.token_size), np.float32)
        tokens[..., col.VAR] = var
        tokens[..., col.ROLE] = role
        tokens[..., col.ROW] = points[..., col.POINT_ROW]
        if layout.covariates:
            tokens[..., col.PLACED] = placed = layout.is_placed[var]
            x = frame.places(points, layout.has_calendar)
            tokens[..., col.X : layout.probs] = x * placed[..., None]
            if self.scaler.cycles:
                tokens[..., layout.cycle_start :] = self.scaler.cycles.columns(frame.cycles, x)
        return tokens
