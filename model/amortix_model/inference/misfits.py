"""Why a fit check failed: which observations, and in what way. A check that passes only has a lone value looked at.

After a surprise the replay expects the wrong things, so a stray value casts blame on its neighbours. Values are
therefore called stray only if the check passes without them. Otherwise the scores are searched for a pattern.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace

import msgspec
import numpy as np
from scipy import special

from amortix.spec.arrays import NO_VALUE
from amortix.spec.running_totals import OVERWHELMING, evidence_of_total
from amortix.spec.variables import Covariate, Variable, base_name
from amortix.spec.wire import Fit, Misfit, Suspect, Where
from amortix_model.encoding import layout as col
from amortix_model.encoding.context import Beliefs
from amortix_model.encoding.layout import Floats, Ints
from amortix_model.encoding.token_parts import as_value
from amortix_model.inference import notices
from amortix_model.inference.answers import Answers
from amortix_model.inference.fit import ALARM_LEVEL
from amortix_model.inference.model import Encoded, Model
from amortix_model.inference.signs import CLIP, FAR, Finding, strongest
from amortix_model.inference.table_fit import LONGEST_REPLAY, TableCheck

ANYWHERE = ""
ROW = Covariate("row")
WHOLE = ("too_smooth", "misshapen")
MOST_MISFITS, MOST_STRAY, MOST_LISTED = 3, 3, 100
# The contexts that are tried in the search for one stray value have about so many observations together.
TRIED_POINTS = 1500
# Below this p-value, the search goes on for a further one.
SETTLED = 0.1
# A value is lone so many mean deviations of the others from their mean, on the network's scale: 4.8 SDs of a normal.
LONE, FEWEST_BESIDE = 6.0, 4
# Its p-value counts for this much, so that the card's calibration still holds.
SHARE_OF_ALARMS = 0.25
# Set on a thread that cannot spare the many passes of a search.
IS_HURRIED: ContextVar[bool] = ContextVar("is_hurried", default=False)


class SearchPutOff(Exception):
    """The context needs many more passes, as when it failed its check, on a hurried thread. Ask again on another."""


def explained(model: Model, encoded: Encoded) -> Encoded:
    if fit := _of_running_total(model, encoded):
        others = [each for each in encoded.notices if each.code != "poor_fit"]
        return replace(encoded, fit=fit, notices=[notices.poor_fit(model.card, fit), *others])
    if encoded.fit.ok:
        return _with_lone_value(model, encoded)
    if IS_HURRIED.get():
        raise SearchPutOff
    scores = _Scores.of(model, encoded)
    misfits = _strays(model, encoded, scores) or scores.patterns()
    fit = msgspec.structs.replace(encoded.fit, misfits=tuple(misfits))
    told = [notices.poor_fit(model.card, fit) if each.code == "poor_fit" else each for each in encoded.notices]
    return replace(encoded, fit=fit, notices=told)


def _of_running_total(model: Model, encoded: Encoded) -> Fit | None:
    """The network takes a running total for a clean, slow outbreak, so counts over periods have a test of their own."""
    points = encoded.context.points
    for var in model.layout.covers:
        times, counts = points[points[:, col.POINT_VAR] == var][:, [col.POINT_X, col.POINT_VALUE]].T
        if model.layout.is_count[var] and (evidence := evidence_of_total(times, counts)) > OVERWHELMING:
            name = model.layout.variables[var].name
            message = f"{name} rises too smoothly for new counts; if it is a running total, give its differences"
            listed = (Suspect(name, x, value, None) for x, value in np.c_[times, counts][:MOST_LISTED].tolist())
            misfit = Misfit("too_smooth", name, message, len(counts), tuple(listed))
            # A Bayes factor passes b in at most 1 / b of the cases that it speaks against.
            return Fit(False, min(encoded.fit.p_value, math.exp(-min(evidence, 20))), (misfit,))
    return None


def _with_lone_value(model: Model, encoded: Encoded) -> Encoded:
    """Independent rows are replayed in a chance order, and a stray value that comes early passes for wide noise."""
    context = encoded.context
    count = len(context.points)
    if count <= max(FEWEST_BESIDE, model.card.limits.min_observations) or is_table(model, encoded):
        return encoded
    for place in _lone_places(model, encoded):
        [rest] = model.encode([replace(context, points=np.delete(context.points, place, 0))])
        point = context.points[place, None]
        z = model.marginals([rest], [point]).normal_scores(point[:, col.POINT_VALUE], np.full(1, 0.5))
        p_value = model.fit_check.of_extreme(z, count) / SHARE_OF_ALARMS
        if p_value < ALARM_LEVEL:
            fit = Fit(False, p_value, tuple(_against(model, rest, point)))
            return replace(encoded, fit=fit, notices=[notices.poor_fit(model.card, fit), *encoded.notices])
    return encoded


def _lone_places(model: Model, encoded: Encoded) -> Iterator[int]:
    layout = model.layout
    points = encoded.context.points
    for var in layout.data if model.encoder != "fixed" else ():
        variable = layout.variables[var]
        if variable.labels or (variable.covariates and not variable.trials):
            continue
        places = np.flatnonzero((points[:, col.POINT_VAR] == var) & (points[:, col.POINT_VALUE] != NO_VALUE))
        if len(places) > FEWEST_BESIDE:
            values = encoded.memory.tokens[layout.header_size + places, col.VALUE]
            far = int(np.abs(values - values.mean()).argmax())
            off = np.abs(values - (values.sum() - values[far]) / (len(values) - 1))
            if off[far] > LONE * (off.sum() - off[far]) / (len(values) - 1):
                yield int(places[far])


def is_table(model: Model, encoded: Encoded) -> bool:
    return model.has_long_tables and len(encoded.context.points) > LONGEST_REPLAY


def _strays(model: Model, encoded: Encoded, scores: _Scores) -> list[Misfit]:
    """The few values without which the check passes, if they are far from what the others predict."""
    count = len(encoded.context.points)
    most = min(MOST_STRAY, max(1, count // 6), count - model.card.limits.min_observations)
    rest = encoded
    strays: list[Floats] = []
    misfits: list[Misfit] = []
    while len(strays) < most and not is_table(model, encoded) and np.abs(scores.z).max() > FAR[0]:
        points = rest.context.points
        places = list(dict.fromkeys([*_lone_places(model, rest), *_candidates(points, scores)]))
        places = places[: max(1, TRIED_POINTS // count)]
        tried = model.encode([replace(rest.context, points=np.delete(points, place, 0)) for place in places])
        # Leaving any value out shuffles independent rows anew, which may hide the stray one.
        ranks = [(len(list(_lone_places(model, each))), each.fit_score) for each in tried]
        best = ranks.index(min(ranks))
        place, rest = places[best], tried[best]
        strays.append(points[place])
        if rest.fit.ok:
            misfits = _against(model, rest, np.array(strays)) or misfits
        if rest.fit.p_value > SETTLED:
            break
        scores = _Scores.of(model, rest)
    return misfits


def _against(model: Model, rest: Encoded, left_out: Floats) -> list[Misfit]:
    """Nothing, unless each of them is far out."""
    answers = model.marginals([rest], [left_out])
    scores = _Scores(model, rest.context.inputs, left_out, answers, np.full(len(left_out), 0.5))
    is_number = ~model.layout.is_categorical[scores.var] & (scores.values != NO_VALUE)
    # Several can be picked in many ways, so each must be alarming among all the observations.
    far = FAR[0] if len(left_out) == 1 else -special.ndtri(ALARM_LEVEL / 2 / len(rest.context.points))
    if not (is_number & (np.abs(scores.z) > far)).all():
        return []
    kinds = 2 * scores.group + (scores.z > 0)
    return [
        scores.misfit(Finding(0, "too_high" if kind % 2 else "too_low", kinds == kind, ANYWHERE), np.arange(len(kinds)))
        for kind in np.unique(kinds)
    ]


def _candidates(points: Floats, scores: _Scores) -> list[int]:
    """Among the points: the first surprise, the greatest, and those that may have misled the replay."""
    far = np.abs(scores.z)
    first = int((far >= min(CLIP, far.max())).argmax())
    turns = [first, int(far.argmax()), max(first - 1, 0), max(first - 2, 0), 0]
    places = [int((points == scores.points[turn]).all(1).argmax()) for turn in turns]
    return list(dict.fromkeys([*places, max(places[0] - 1, 0), min(places[0] + 1, len(points) - 1)]))


class _Scores:
    """Points, each placed in the distribution that the network gave for it."""

    def __init__(self, model: Model, inputs: int, points: Floats, answers: Answers, jitter: Floats) -> None:
        self.layout = layout = model.layout
        self.points = points
        self.x = points[:, col.POINT_X : col.POINT_X + inputs]
        self.answers = answers
        self.turns = np.zeros(0, np.int64)  # Of a long table: each point's row, in the order given.
        self.var = answers.var
        self.values = points[:, col.POINT_VALUE]
        self.z = answers.normal_scores(self.values, jitter)
        # A vector of single numbers is judged as one series.
        self.is_part = np.array([v.repeats == 1 and not (v.covariates or v.labels) for v in layout.variables])
        self.group: Ints = np.where(self.is_part[self.var], layout.vector[self.var], self.var)

    @classmethod
    def of(cls, model: Model, encoded: Encoded) -> _Scores:
        """As the check placed them."""
        points = encoded.context.points
        frame = model.frame([encoded])
        if is_table(model, encoded):
            assert isinstance(model.fit_check, TableCheck)
            raw = model.fit_check.within_rows(encoded.memory)[0][None]
            real = np.ones(raw.shape[:2], bool)
            answers = Answers(model.layout, model.runner.output_heads, raw, points[None], real, frame)
            scores = cls(model, encoded.context.inputs, points, answers, np.random.default_rng(0).random(len(points)))
            scores.turns = encoded.context.turns
            return scores
        tokens = model.codec.tokens(points[None], frame, col.GIVEN)
        beliefs = Beliefs.stack([encoded.context.beliefs])
        header = model.codec.header(beliefs, frame)
        replay = model.fit_check.replay(header, tokens, points[None], np.array([len(points)]), beliefs)
        assert replay is not None
        return cls(model, encoded.context.inputs, *replay.placed(model.runner.score(replay.sources, replay.queries)))

    def patterns(self) -> list[Misfit]:
        """The strongest, and then those among the other points that would raise an alarm of their own."""
        groups = [np.flatnonzero(self.group == group) for group in np.unique(self.group)]
        found = [(self._strongest(rows), rows) for rows in groups]
        chosen: list[tuple[Finding, Ints]] = []
        while found and len(chosen) < MOST_MISFITS:
            finding, rows = found.pop(int(np.argmax([finding.evidence for finding, _ in found])))
            if chosen and finding.evidence < math.log(len(groups) / ALARM_LEVEL):
                break
            self._add(chosen, finding, rows)
            # The hole that a run leaves would itself look like a pattern.
            if len(others := rows[~finding.chosen]) and (further := self._strongest(others)).sign not in WHOLE:
                found.append((further, others))
        return [self.misfit(*each) for each in chosen]

    def _add(self, chosen: list[tuple[Finding, Ints]], finding: Finding, rows: Ints) -> None:
        """A stretch's furthest values may be found before the rest of it. They are then one misfit."""
        for place, (earlier, among) in enumerate(chosen):
            if (earlier.sign, earlier.label) == (finding.sign, finding.label) and rows[0] in among:
                both = earlier.chosen | np.isin(among, rows[finding.chosen])
                if both.all() or self._where(among[both], None):
                    chosen[place] = earlier._replace(chosen=both, along=None), among
                    return
        chosen.append((finding, rows))

    def misfit(self, finding: Finding, rows: Ints) -> Misfit:
        rows = rows[finding.chosen]
        variable = self.layout.variables[self.group[rows[0]]]
        where = self._where(rows, finding.along)
        label = None if finding.label is None else as_value(variable, finding.label if variable.labels else NO_VALUE)
        if finding.sign == "too_common":
            rows = rows[self._surplus(rows)[:, finding.label] > 0]
        listed = rows[np.argsort(-np.abs(self.z[rows]), kind="stable")[:MOST_LISTED]]
        name = base_name(variable.name) if self.is_part[self.var[rows[0]]] else variable.name
        misfit = Misfit(finding.sign, name, "", len(rows), tuple(self._suspects(listed)), where, label)
        return msgspec.structs.replace(misfit, message=notices.of_misfit(misfit, variable.covariates))

    def _where(self, rows: Ints, along: str | None) -> Where | None:
        """The stretch in which they were found, or else one that holds them and no others."""
        group = np.flatnonzero(self.group == self.group[rows[0]])
        for declared, x in self._axes(group):
            low, high = np.sort(x[np.isin(group, rows)])[[0, -1]].tolist()
            is_own = 1 < len(rows) == ((low <= x) & (x <= high)).sum() < len(group)
            if declared and (declared.name == along or (is_own and along is None)):
                if not declared.labels:
                    return Where(declared.name, between=(low, high))
                if low == high:
                    return Where(declared.name, declared.labels[int(low)])
        return None

    def _strongest(self, rows: Ints) -> Finding:
        axes = {each.name if each else "": (x, not (each and each.labels)) for each, x in self._axes(rows)}
        return strongest(self.z[rows], self._surplus(rows), not self.layout.is_categorical[self.var[rows[0]]], axes)

    def _axes(self, rows: Ints) -> Iterator[tuple[Variable | Covariate | None, Floats]]:
        """The covariates, what comes earlier in the same row, the parts of a vector, and the order of the rows."""
        var = self.var[rows]
        variables = self.layout.variables
        yield from zip(variables[var[0]].covariates, self.x[rows].T, strict=False)
        if var.min() < var.max():
            yield None, var.astype(np.float64)
        numbers = self.points[:, col.POINT_ROW].astype(np.int64)
        for other in next((group for group in self.layout.paired if var[0] in group), []):
            column = np.full(numbers.max() + 1, NO_VALUE)
            column[numbers[self.var == other]] = self.values[self.var == other]
            if other < var[0] and np.isfinite(column[numbers[rows]]).all():
                yield variables[other], column[numbers[rows]]
        if len(self.turns):
            yield ROW, self.turns[rows].astype(np.float64)

    def _surplus(self, rows: Ints) -> Floats:
        """Of each label, or for a number of the outcome NaN."""
        var = self.var[rows[0]]
        if count := self.layout.label_counts[var]:
            seen = self.layout.positions(self.var[rows], self.values[rows])[:, None] == np.arange(count)
            return np.asarray(seen - np.exp(self.answers.label_log_probs[rows, :count]).clip(1e-9, 1 - 1e-9))
        if self.layout.may_lack_number[var]:
            lacks = self.values[rows, None] == NO_VALUE
            return np.asarray(lacks - np.exp(self.answers.label_log_probs[rows, 1:2]).clip(1e-9, 1 - 1e-9))
        return np.zeros((len(rows), 0))

    def _suspects(self, rows: Ints) -> Iterator[Suspect]:
        medians = np.full(len(rows), np.nan)
        for places, distributions in self.answers.numeric(rows):
            medians[places] = distributions.quantiles(np.full((len(places), 1), 0.5))[:, 0]
        for row, median in zip(rows.tolist(), medians.tolist(), strict=True):
            variable = self.layout.variables[self.var[row]]
            x = [as_value(*pair) for pair in zip(variable.covariates, self.x[row], strict=False)]
            place = (x[0] if len(x) == 1 else x) if x else None
            value = as_value(variable, self.values[row])
            yield Suspect(variable.name, place, value, median if math.isfinite(median) else None)  # type: ignore[arg-type]
