"""Answers as NumPy arrays and tables. Each carries the fit check and its warnings."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amortix import conversions, display, plots
from amortix.cards import Card
from amortix.errors import InvalidInput
from amortix.schema import covariates_of
from amortix.tables import format_table
from amortix.wire import Answer, EvidenceReply, LogProbReply, Marginal, Query, SampleReply, Token

Floats = NDArray[np.float64]


def interval_levels(level: float) -> list[float]:
    """The quantiles at the ends of a central interval."""
    if not 0 < level < 1:
        raise InvalidInput(f"{level} is no level; use a share between 0 and 1, such as 0.9", "level")
    return [round((1 - level) / 2, 12), round((1 + level) / 2, 12)]


# Every prediction comes with its median and these central intervals.
USUAL_INTERVALS = (0.5, 0.68, 0.8, 0.9, 0.95, 0.99)
USUAL_LEVELS = (0.5, *(end for level in USUAL_INTERVALS for end in interval_levels(level)))
_COLUMNS = ("variable", "mean", "sd", "low", "median", "high", "label", "probability")


@dataclass(frozen=True)
class Origin:
    """What a prediction was made from. Only the sync client can `draw` later."""

    card: Card
    tokens: Sequence[Token] = ()
    draw: Callable[[list[Query], int, int | None], Draws] | None = None


class Result:
    def __init__(self, answer: Answer) -> None:
        self.model, self.fit, self.warnings = answer.model, answer.fit, answer.warnings

    def _with_warnings(self, text: str) -> str:
        return "\n".join([*(f"WARNING: {notice.message}" for notice in self.warnings), text])


class Prediction(Result):
    """Marginal distributions. Arrays have one entry for each query; `prediction[name]` picks one variable's."""

    def __init__(
        self,
        answer: Answer,
        marginals: Sequence[Marginal],
        levels: Sequence[float],
        origin: Origin,
        fetch: Callable[[list[Query], list[float]], Prediction] | None = None,
    ) -> None:
        super().__init__(answer)
        self._origin, self.card, self.tokens = origin, origin.card, origin.tokens
        self._answer, self.marginals, self._levels, self._fetch = answer, list(marginals), list(levels), fetch

    @property
    def x(self) -> Floats:
        return np.array([math.nan if m.x is None else m.x for m in self.marginals], np.float64)

    @property
    def mean(self) -> Floats:
        return self._numbers("mean")

    @property
    def sd(self) -> Floats:
        return self._numbers("sd")

    @property
    def probs(self) -> dict[str, Floats]:
        """For a category, each label's probability."""
        tables = [m.probs for m in self.marginals if m.probs]
        if len(tables) < len(self.marginals) or len({m.var for m in self.marginals}) > 1:
            raise InvalidInput("probs are for one category; pick it with prediction[name]")
        return {label: np.array([table[label] for table in tables]) for label in tables[0]}

    def quantile(self, level: float) -> Floats:
        return self._quantiles([round(level, 12)]).ravel()

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The low and the high ends of the central intervals."""
        low, high = self._quantiles(interval_levels(level))
        return low, high

    def plot(self, ax: Any = None) -> Any:
        """The median, the 50 and 90% intervals and the observations. Returns the matplotlib figure."""
        return plots.plot_prediction(self, ax)

    def records(self, level: float = 0.9) -> list[dict[str, Any]]:
        """One for each query, or for each label of a category, under the column names of `to_pandas`."""
        names, records = [c.name for c in covariates_of(self.card.variables)], []
        for m, (_, estimate) in zip(self.marginals, self._estimates(level), strict=True):
            x = zip(names, [] if m.x is None else np.ravel(m.x).tolist(), strict=False)
            place = {f"{name}_" if name in _COLUMNS else name: number for name, number in x}
            records += [{"variable": m.var, **place, **record} for record in estimate.records()]
        return records

    def to_pandas(self, level: float = 0.9) -> Any:
        return conversions.data_frame(self.records(level), result=self)

    def to_arviz(self, n: int = 1000, seed: int | None = None) -> Any:
        """`n` joint draws of these queries, with the observations."""
        if self._origin.draw is None:
            raise InvalidInput("an async prediction cannot draw; use (await post.sample(...)).to_arviz()")
        draws = self._origin.draw([Query(m.var, m.x) for m in self.marginals], n, seed)
        return conversions.inference_data(draws, self.tokens)

    def __len__(self) -> int:
        return len(self.marginals)

    def __getitem__(self, name: str) -> Prediction:
        if not (chosen := [m for m in self.marginals if name in (m.var, m.var.partition("[")[0])]):
            raise _absent(name, [m.var for m in self.marginals], "predicted")
        return Prediction(self._answer, chosen, self._levels, self._origin, self._fetch)

    def __repr__(self) -> str:
        return self._with_warnings(_table(self._estimates(0.9), 0.9))

    def _repr_html_(self) -> str:
        return display.html(_grids(self._estimates(0.9), 0.9), display.verdict(self.model, self.fit), self.warnings)

    def _numbers(self, field: str) -> Floats:
        if category := next((m.var for m in self.marginals if m.probs), None):
            raise InvalidInput(f"{category} is a category, which has probs; pick variables with prediction[name]")
        return np.array([getattr(m, field) for m in self.marginals], np.float64)

    def _quantiles(self, levels: list[float]) -> Floats:
        if set(levels) <= set(self._levels):
            return self._numbers("quantiles").T[[self._levels.index(level) for level in levels]]
        return self._again(levels)._quantiles(levels)

    def _again(self, levels: list[float]) -> Prediction:
        if self._fetch is None:
            raise InvalidInput(f"these were not fetched; call predict with quantiles={levels}", "level")
        return self._fetch([Query(m.var, m.x) for m in self.marginals], levels)

    def _estimates(self, level: float) -> list[tuple[str, Estimate]]:
        levels = [0.5, *interval_levels(level)]
        if not set(levels) <= set(self._levels):
            return self._again(levels)._estimates(level)
        places = [self._levels.index(each) for each in levels]
        estimates = []
        for m in self.marginals:
            name = query_name(m.var, m.x)
            numbers: list[Any] = [m.mean, m.sd, *(m.quantiles[place] for place in places)] if m.quantiles else []
            estimates.append((name, Estimate(*numbers[:5], probs=m.probs or None)))  # type: ignore[misc]
        return estimates


@dataclass(frozen=True)
class Estimate:
    """A row of a summary. A category has `probs` alone."""

    mean: float = math.nan
    sd: float = math.nan
    median: float = math.nan
    low: float = math.nan
    high: float = math.nan
    probs: dict[str, float] | None = None

    def records(self) -> list[dict[str, Any]]:
        if self.probs:
            return [{"label": label, "probability": p} for label, p in self.probs.items()]
        return [{"mean": self.mean, "sd": self.sd, "low": self.low, "median": self.median, "high": self.high}]


class Summary(Result, Mapping[str, Estimate]):
    """Each latent's mean, sd, median and central interval. It prints as a table."""

    def __init__(self, prediction: Prediction, level: float) -> None:
        super().__init__(prediction._answer)
        self.level, self._estimates = level, dict(prediction._estimates(level))

    def records(self) -> list[dict[str, Any]]:
        """One for each latent, or for each label of a category, under the column names of `to_pandas`."""
        return [{"variable": name, **record} for name, estimate in self.items() for record in estimate.records()]

    def to_pandas(self) -> Any:
        return conversions.data_frame(self.records(), ["variable"], self)

    def __getitem__(self, name: str) -> Estimate:
        if name not in self._estimates:
            raise _absent(name, self._estimates, "summarized")
        return self._estimates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._estimates)

    def __len__(self) -> int:
        return len(self._estimates)

    def __repr__(self) -> str:
        body = _table(list(self.items()), self.level) if self else "This model has no latents; use predict."
        return self._with_warnings(f"{body}\n{display.verdict(self.model, self.fit)}")

    def _repr_html_(self) -> str:
        footer = display.verdict(self.model, self.fit) + ". It has no latents; use predict." * (not self)
        return display.html(_grids(list(self.items()), self.level), footer, self.warnings)


class Draws(Result, Mapping[str, NDArray[Any]]):
    """Joint draws by name: [n] for a latent, [n, points] for data at covariates, [n, parts] for a vector.

    Refined draws have `ess`, `pareto_k`, `evaluations` and `method`, which are otherwise None.
    """

    def __init__(self, card: Card, queries: Sequence[Query], reply: SampleReply) -> None:
        super().__init__(reply)
        self.card, self._queries, self._reply = card, list(queries), reply
        self.seed, self.n = reply.seed, len(reply.draws[0])
        self.ess, self.evaluations, self.method = reply.ess or None, reply.evaluations or None, reply.method or None
        self.pareto_k = reply.pareto_k if isinstance(reply.pareto_k, float) else None
        self.x: dict[str, Floats] = {}
        self._arrays: dict[str, NDArray[Any]] = {}
        for variable in card.variables:
            if places := [i for i, query in enumerate(queries) if query.var == variable.name]:
                kind = {"continuous": np.float64, "count": np.int64, "categorical": np.str_}[variable.type]
                columns: NDArray[Any] = np.array([reply.draws[i] for i in places], kind).T
                single = variable.role != "data" or (len(places) == 1 and not variable.covariates)
                self._arrays[variable.name] = columns[:, 0] if single else columns
                if variable.covariates:
                    self.x[variable.name] = np.array([queries[i].x for i in places])

    def marginals(self, *names: str) -> Prediction:
        """Each query's distribution as these draws show it, or those of the named variables."""
        chosen = [q for q in self._queries if not names or {q.var, q.var.partition("[")[0]} & set(names)]
        return self._marginals(chosen, list(USUAL_LEVELS))

    def summary(self, level: float = 0.9) -> Summary:
        """Of the latents, as these draws show them. That is how to summarize refined draws."""
        latents = [Query(v.name) for v in self.card.variables if v.role == "latent" and v.name in self._arrays]
        return Summary(self._marginals(latents, [0.5, *interval_levels(level)]), level)

    @property
    def proof(self) -> str:
        """Of refined draws, the diagnostics in words."""
        return _proof(self) if self.method else ""

    def columns(self) -> dict[str, list[Any]]:
        """One for each query, named as `beta` or `infected(14)`. A place asked for again gets `#2`."""
        columns, counts = {}, Counter[str]()
        for query, values in zip(self._queries, self._reply.draws, strict=True):
            counts[name := query_name(query.var, query.x)] += 1
            columns[name if counts[name] == 1 else f"{name}#{counts[name]}"] = values
        return columns

    def plot(self, *names: str) -> Any:
        """A pair plot of the latents, and curves of data. Returns the matplotlib figure."""
        return plots.plot_draws(self, names)

    def to_pandas(self) -> Any:
        return conversions.data_frame(self.columns(), result=self)

    def to_arviz(self) -> Any:
        return conversions.inference_data(self)

    def _marginals(self, queries: list[Query], levels: list[float]) -> Prediction:
        variables, marginals = {v.name: v for v in self.card.variables}, []
        for query in queries:
            variable, values = variables[query.var], np.array(self._reply.draws[self._queries.index(query)])
            if variable.labels:
                probs = {label: float((values == label).mean()) for label in variable.labels}
                marginals.append(Marginal(query.var, query.x, probs=probs))
            else:
                quantiles = np.quantile(values, levels, method="inverted_cdf").astype(np.float64).tolist()
                # About the first draw, so that a known latent comes out exactly.
                mean, sd = values[0] + (values - values[0]).mean(), (values - values[0]).std()
                marginals.append(Marginal(query.var, query.x, float(mean), float(sd), quantiles))
        return Prediction(self._reply, marginals, levels, Origin(self.card), self._marginals)

    def __getitem__(self, name: str) -> NDArray[Any]:
        if parts := [array for part, array in self._arrays.items() if part.startswith(f"{name}[")]:
            return np.stack(parts, -1)
        if name not in self._arrays:
            raise _absent(name, self._arrays, "drawn")
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in self.items())
        proof = f"\nrefined: {_proof(self)}" if self.method else ""
        return self._with_warnings(f"{self.n} joint draws from {self.model} (seed {self.seed}): {shapes}{proof}")

    def _repr_html_(self) -> str:
        footer = f"{self.n} joint draws (seed {self.seed}). {display.verdict(self.model, self.fit)}"
        proof = f". Refined: {_proof(self)}" if self.method else ""
        return display.html(_grids(self.marginals()._estimates(0.9), 0.9), footer + proof, self.warnings)


class Evidence(Result):
    """The log marginal likelihood of the observations, in user units, with its Monte Carlo standard error."""

    def __init__(self, reply: EvidenceReply) -> None:
        super().__init__(reply)
        self.log_evidence, self.standard_error, self.seed = reply.log_evidence, reply.standard_error, reply.seed
        self.ess, self.pareto_k = reply.ess, reply.pareto_k
        self.evaluations, self.method = reply.evaluations, reply.method

    def __repr__(self) -> str:
        return self._with_warnings(f"log evidence {self.log_evidence:.3f} +- {self.standard_error:.3f}: {_proof(self)}")


def _proof(result: Draws | Evidence) -> str:
    if result.method == "direct":
        return "every latent is known"
    cost = f"{result.evaluations} evaluations, method {result.method}"
    return f"effective sample size {result.ess:.0f}, Pareto k {result.pareto_k:.2f} ({cost})"


class LogProb(Result):
    """Log densities in user units, or log probabilities for counts and categories. Zero density is -inf."""

    def __init__(self, reply: LogProbReply) -> None:
        super().__init__(reply)
        self.joint = -math.inf if reply.joint is None else reply.joint
        self.marginals = np.array([-math.inf if value is None else value for value in reply.marginals])

    def __repr__(self) -> str:
        return self._with_warnings(f"LogProb(joint={self.joint:.6g}, marginals={self.marginals})")


def _absent(name: object, present: Iterable[str], verb: str) -> KeyError:
    return KeyError(f"{name!r} was not {verb}; pick a variable by name: {', '.join(dict.fromkeys(present))}")


def query_name(var: str, x: float | list[float] | None) -> str:
    return var if x is None else f"{var}({', '.join(f'{number:.10g}' for number in np.atleast_1d(x))})"


def _grids(estimates: Sequence[tuple[str, Estimate]], level: float) -> list[display.Grid]:
    """The numbers, and the categories."""
    low, high = (f"{100 * end:g}%" for end in interval_levels(level))
    numbers = [
        [name, *(rounded(number, e.sd) for number in (e.mean, e.sd, e.low, e.median, e.high))]
        for name, e in estimates
        if e.probs is None
    ]
    labels = [[name, label, f"{p:.1%}"] for name, e in estimates for label, p in (e.probs or {}).items()]
    return [(["", "mean", "sd", low, "median", high], numbers, 1), (["", "label", "probability"], labels, 2)]


def _table(estimates: Sequence[tuple[str, Estimate]], level: float) -> str:
    numbers = _grids(estimates, level)[0]
    lines = [format_table(*numbers)] if numbers[1] else []
    for name, estimate in estimates:
        if estimate.probs:
            lines.append(f"{name}: " + ", ".join(f"{label} {p:.1%}" for label, p in estimate.probs.items()))
    return "\n".join(lines)


def rounded(number: float, sd: float) -> str:
    """Four digits, or as many more as it takes to see differences of a tenth of the sd."""
    digits = math.ceil(math.log10(abs(number) / sd)) + 2 if number and sd else 6
    whole = len(str(int(abs(number)))) if abs(number) < 1e9 else 0
    return f"{number:.{min(max(4, digits, whole), 15)}g}"
