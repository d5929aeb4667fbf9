"""The routes that only exact answers have. Refined draws come through `sample`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from amortix.spec import wire
from amortix_service.exact.answers import ExactAnswers
from amortix_service.http.inference_routes import question
from amortix_service.service import Service


def _resolved(method: Callable[..., Awaitable[wire.Answer]]) -> Callable[..., Awaitable[wire.Answer]]:
    async def answer(service: Service, reference: str, request: wire.ContextRequest, owner: str) -> wire.Answer:
        return await method(service.extensions["exact"], *await service.resolve(reference, request, owner), request)

    return answer


OPERATIONS = [
    question(
        "evidence",
        "The log marginal likelihood, for a model whose card says that it is refinable",
        _resolved(ExactAnswers.evidence),
        wire.EvidenceRequest,
        wire.EvidenceReply,
        {"seed": 0, "ess": 500},
    ),
    question(
        "propose",
        "Draws and their density, to weigh with a likelihood of your own",
        _resolved(ExactAnswers.propose),
        wire.ProposeRequest,
        wire.ProposeReply,
        {"n": 5, "seed": 0},
    ),
    question(
        "log_likelihood",
        "Each observation's log likelihood under given latents, for leave-one-out",
        _resolved(ExactAnswers.log_likelihood),
        wire.LikelihoodRequest,
        wire.LikelihoodReply,
        {"given": {"beta": [1.8], "gamma": [0.5], "initial": [0.004], "dispersion": [30]}},
    ),
]
