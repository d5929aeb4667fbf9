"""Data sets in, draws of their group out. The work goes in short steps, so other callers take their turns."""

from __future__ import annotations

from asyncio import gather, sleep, wrap_future
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from starlette.responses import Response

from amortix.client.many import summed_up
from amortix.client.tokens import find_variables
from amortix.groups.wire import MOST_PEOPLE, MOST_POOLED, Across, PoolReply, PoolRequest, name_of
from amortix.spec.errors import ContextExpired, InvalidInput, PoolingFailed, RefinementFailed, restated
from amortix.spec.variables import Variable
from amortix.spec.wire import Answer, some_seed
from amortix_model.encoding.context import Context
from amortix_model.encoding.pairing import check_network_can_read
from amortix_model.groups import checks, pooling
from amortix_model.groups.people import NetworkPerson, check_context
from amortix_model.groups.population import Population
from amortix_model.groups.refined import RefinedPerson
from amortix_model.inference.model import Encoded, Model
from amortix_model.runtime.base import Steps, finish
from amortix_service.engine import work
from amortix_service.engine.verdicts import verdict, within
from amortix_service.http.inference_routes import MODEL, OUTBREAK
from amortix_service.http.operations import Call, Operation
from amortix_service.http.replies import GAP, NUMBER_BYTES, Paced
from amortix_service.http.request_state import REQUEST_STATE

# So many contexts are encoded at a time, which leaves room in the queue.
ENCODED_TOGETHER = 16
# A packed reply may hold so many times the server's limit of values.
PACKED_TIMES = 8
PACKED_BYTES = 11
# In tokens of work, for each pooled latent: fitting a person's surrogate, and integrating it for one draw.
FIT_TOKENS, DRAW_TOKENS = 1000, 0.1


async def pool(call: Call) -> Response:
    request: PoolRequest = call.body
    engine = call.service.engine
    limits = call.service.limits
    if len(request.data_sets) < 2:
        raise InvalidInput("a group needs two or more data sets", "data_sets")
    within(len(request.data_sets), MOST_PEOPLE, "data sets", "data_sets")
    within(request.n, limits.draws, "draws", "n")
    model = await call.service.catalog.model(call.path["model"])
    across = _by_variable(model, request.across)
    values = request.n * (len(request.data_sets) * len(model.layout.latents) + 2 * len(across))
    most = limits.values * (PACKED_TIMES if request.packed else 1)
    within(values, most, "values (draws times data sets times latents)", "n")
    population = await wrap_future(engine.call_on_host(lambda: Population(across), FIT_TOKENS))
    pooled = [model.layout.index[variable.name] for variable in across]
    contexts = await _contexts(call, model, pooled)
    longest = max(contexts, key=lambda context: len(context.points))
    cost = len(contexts) * _work_each(model, longest, len(pooled), request.n)
    if cost > limits.work:
        message = f"this group is {cost:.0f} tokens of work, and this server takes up to {limits.work:.0f}"
        raise InvalidInput(f"{message}; ask for fewer draws, or pool with amortix.local()", "n", "over_limit")
    state = call.request.scope[REQUEST_STATE]
    state.model = model.reference
    state.hold(values * (PACKED_BYTES if request.packed else NUMBER_BYTES))

    encoded: list[Encoded] = []
    for start in range(0, len(contexts), ENCODED_TOGETHER):
        futures = [wrap_future(engine.encoded(model, each)) for each in contexts[start : start + ENCODED_TOGETHER]]
        encoded += [each for each, _ in await gather(*futures)]
    named = dict(zip(request.data_sets, encoded, strict=True))
    request = msgspec.structs.replace(request, seed=some_seed(request.seed))

    def on_engine(start: Callable[[], Steps[Any]], cost: float = cost / len(contexts)) -> Future[Any]:
        return engine.stepped(model, longest, lambda _: start(), values, cost)

    _, (people, about) = await wrap_future(on_engine(partial(_people, model, named, pooled, request.strict)))
    found = None
    exact: Any = call.service.extensions["exact"]
    if request.refine and exact.described(model.card).refinable:
        try:
            found = await exact.with_targets(model, contexts, partial(_refined, people, population, request, on_engine))
        except RefinementFailed as error:
            cause = error.message.partition(";")[0]
            raise PoolingFailed(f"{cause}; with refine=False the network alone pools the group", "refine") from None
    _, pieces = await wrap_future(on_engine(partial(_answer, model, people, population, request, about, found), cost))
    return Paced(pieces, 200, sum(map(len, pieces)))


def _by_variable(model: Model, across: Mapping[str, Across]) -> dict[Variable, Across]:
    """In the declared order. A vector's name stands for each of its parts."""
    found = [(variable, each) for name, each in across.items() for variable in find_variables(model.card, name)]
    ordered = dict(sorted(found, key=lambda pair: model.layout.index[pair[0].name]))
    if not ordered or len(ordered) < len(found):
        raise InvalidInput("name each latent that is to be pooled, once", "across")
    within(len(ordered), MOST_POOLED, "pooled latents", "across")
    for name in (name_of(variable.name, kind) for variable in ordered for kind in ("mean", "sd")):
        if name in model.layout.index:
            raise InvalidInput(f"the group's {name} would have the name of a variable; rename that one", "across")
    if model.layout.dependence.shares or not model.layout.is_bounded[model.layout.latents].all():
        raise InvalidInput("a model whose latents sum to 1, or have no fixed range, cannot be pooled", "model")
    return ordered


async def _contexts(call: Call, model: Model, pooled: list[int]) -> list[Context]:
    contexts = []
    for name, data_set in call.body.data_sets.items():
        try:
            _, context = await call.service.resolve(model.reference, data_set, call.owner)
            check_network_can_read(model.layout, context)
            check_context(model, context, pooled)
        except (InvalidInput, ContextExpired) as error:
            field = ".".join(filter(None, ["data_sets", name[:80], error.field]))
            raise restated(error, field) from None
        contexts.append(context)
        await sleep(0)  # Short contexts are read on the event loop.
    return contexts


def _work_each(model: Model, context: Context, pooled: int, n: int) -> float:
    """With the usual number of rounds."""
    scored = 4 * pooling.points_a_round(pooled) * work.of_proposal(model, context, pooled)
    drawn = n * work.of_proposal(model, context, len(model.layout.latents))
    return scored + drawn + pooled * (FIT_TOKENS + DRAW_TOKENS * n)


def _people(
    model: Model, encoded: Mapping[str, Encoded], pooled: list[int], strict: bool
) -> Steps[tuple[dict[str, NetworkPerson], Answer]]:
    fit, notices = checks.of_fits({name: each.fit for name, each in encoded.items()}, strict)
    told = {name: verdict(model, each.context, each)["warnings"] for name, each in encoded.items()}
    notices += [notice for notice in summed_up(told, len(told)) if notice.code != "poor_fit"]
    people = {}
    for name, each in encoded.items():
        people[name] = NetworkPerson(model, each, pooled)
        yield
    return people, Answer(model=model.reference, fit=fit, warnings=notices)


def _refined(
    people: Mapping[str, NetworkPerson],
    population: Population,
    request: PoolRequest,
    on_engine: Callable[[Callable[[], Steps[Any]]], Future[Any]],
    run: Any,
    targets: list[Any],
) -> pooling.Pooling:
    """In a `run` of the exact answers, beside the engine, since a likelihood may take any time."""
    rng = np.random.default_rng(request.seed).spawn(1)[0]
    refined = {
        name: RefinedPerson(person, target.log_density, lambda start: run.result(on_engine(start))[1], rng)
        for (name, person), target in zip(people.items(), targets, strict=True)
    }
    return finish(pooling.pool(population, refined, request.n, request.strict, rng, is_exact=True), run.check)


def _answer(
    model: Model,
    people: Mapping[str, NetworkPerson],
    population: Population,
    request: PoolRequest,
    about: Answer,
    found: pooling.Pooling | None,
) -> Steps[list[bytes]]:
    """A `PoolReply` as pieces of JSON, since encoding it all at once would hold up other callers."""
    rng = np.random.default_rng(request.seed)
    found = found or (yield from pooling.pool(population, people, request.n, request.strict, rng))
    latents = [model.layout.variables[var] for var in model.layout.latents]
    columns: dict[str, list[bytes]] = {variable.name: [] for variable in latents}
    for position, person in enumerate(people.values()):
        points = yield from found.draw(position, rng)
        table = yield from person.completed(population.values(points), rng)
        for variable, row in zip(latents, table, strict=True):
            columns[variable.name].append(_as_json(variable, row, request.packed))
            yield
    rows = (row for pair in zip(found.normals.mean, found.normals.sd, strict=True) for row in pair)
    gaps: Any = [msgspec.Raw(GAP)] * len(people)
    outline = PoolReply(
        group={name: row.tolist() for name, row in zip(population.names, rows, strict=True)},
        people=dict.fromkeys(columns, gaps),
        ess=found.ess,
        seed=some_seed(request.seed),
        model=about.model,
        fit=about.fit,
        warnings=about.warnings + found.notices,
    )
    first, *rest = msgspec.json.encode(outline).split(GAP)
    return [first, *chain(*zip(chain(*columns.values()), rest, strict=True))]


def _as_json(variable: Variable, draws: np.ndarray, packed: bool) -> bytes:
    if packed:
        return msgspec.json.encode(draws.astype("<f8").tobytes())
    if variable.type != "continuous":
        draws = draws.astype(np.int64)
    return msgspec.json.encode((np.array(variable.labels)[draws] if variable.labels else draws).tolist())


OPERATIONS = [
    Operation(
        "POST",
        "/v1/models/{model}/pool",
        "pool",
        "Joint draws of a group's means and SDs, and of each of its data sets' latents",
        pool,
        PoolRequest,
        PoolReply,
        path_examples=MODEL,
        example={
            "data_sets": {"a": {"context": OUTBREAK[:1] + OUTBREAK[2:]}, "b": {"context": OUTBREAK[:1] + OUTBREAK[3:]}},
            "across": {"beta": {"sd": {"family": "halfnorm", "parameters": {"scale": 0.2}}, "log": True}},
            "n": 5,
            "seed": 0,
        },
    )
]
