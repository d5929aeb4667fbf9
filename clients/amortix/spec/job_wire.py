"""The bodies of requests and replies about datasets and jobs."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from amortix.spec.cards import Comparison, Verdict
from amortix.spec.progress import Progress
from amortix.spec.wire import Problem

DEFAULT_MINUTES = 5.0
USUAL_SIMULATIONS = 10_000
# Long tables come in fewer, to stay within what a server takes by default.
USUAL_BYTES = 250 * 2**20

Short = Annotated[str, Meta(max_length=64)]


class DatasetInfo(Struct, frozen=True):
    """`simulations` are usable, and `failed` more gave NaN. The same content always has the same id.

    `kind` is the kind of job that trains on it: `fields` for trajectories.
    """

    id: str
    name: str
    simulations: int
    failed: int
    bytes: int
    kind: str = "training"


class DatasetList(Struct):
    datasets: list[DatasetInfo]


class JobRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Train the model `name` on an uploaded `dataset`, or on a `task` that the workers have installed.

    The budget is `minutes` or `steps`, and `config` holds any other training settings. With `force`, the model
    becomes current even if it fails its calibration check, or is clearly worse than the current version.
    Another `kind` of job has its own settings in `config`.
    """

    name: Short
    dataset: Short | None = None
    task: Short | None = None
    minutes: float | None = None
    steps: int | None = None
    seed: int | None = None
    config: dict[str, Any] | None = None
    force: bool = False
    kind: Short = "training"


class Outcome(Struct, frozen=True):
    """`model` is name@version, and `current` says whether the bare name was pointed at it.

    `verdicts` say how well each latent was learned; the figures are on the model's card.

    A job that makes a file has no `model`: its file is at GET /v1/jobs/{id}/result.
    """

    model: str
    calibrated: bool
    current: bool
    notes: tuple[str, ...] = ()
    comparison: Comparison | None = None
    advice: str = ""
    verdicts: dict[str, Verdict] = {}


class JobInfo(Struct, kw_only=True):
    """`created` is in seconds since 1970, and `attempts` counts the workers that have taken the job up.

    `losses` is the loss curve so far: pairs of a step and the loss there, about a hundred at most.
    """

    id: str
    request: JobRequest
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"] = "queued"
    created: float
    attempts: int = 0
    progress: Progress | None = None
    result: Outcome | None = None
    error: Problem | None = None
    losses: list[tuple[int, float]] = []

    @property
    def done(self) -> bool:
        """Whether it has succeeded, failed or been cancelled."""
        return self.state not in ("queued", "running")


class JobList(Struct):
    """`workers` is how many take jobs from this queue. One that was killed counts for a minute or so more."""

    jobs: list[JobInfo]
    workers: int | None = None


class JobSubject(ABC):
    """What an application trains on. It offers its own kind of job, with that job's settings and upload."""

    job_kind: ClassVar[str]

    @abstractmethod
    def job_settings(self, config: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """The subject's name, and the job's `config`. What no server would take is refused before it is simulated."""

    @abstractmethod
    def job_upload(self, config: Mapping[str, Any], seed: int, workers: int | None, progress: bool) -> bytes:
        """The file that the job trains on, simulated if need be."""


def model_name(text: str) -> str:
    """The name that a model gets from its simulator or dataset."""
    return re.sub(r"[^a-z0-9_-]+", "-", text.lower()).strip("_-")[:64] or "model"
