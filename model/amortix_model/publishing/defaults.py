"""Settings that suit a user's simulations, so that nobody has to tune them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from amortix.schema import Schema
from amortix.simulate.simulators import Simulator
from amortix.spec.declarations import MOST_OBSERVATIONS, MOST_VARIABLES, Encoder
from amortix.spec.errors import InvalidInput
from amortix.spec.job_wire import model_name
from amortix_model.encoding.fixed_shape import LEARNED_PARTNERS
from amortix_model.network.config import NetworkConfig
from amortix_model.tasks import Subject, is_shipped
from amortix_model.training.config import TrainConfig, to_config

# A step on a CPU has a fixed cost of a few hundred tokens; this many make it small.
STEP_TOKENS = 1900
# Up to this many points, rows of one length serve every size of context.
ONE_LENGTH = 40
# Pooled tables of more rows are summarized once, and not in every step.
SHORT_TABLE = 128
# Each link reads every latent's deviation from its first estimate. Of more, that slowed draws and gained nothing.
MOST_ESTIMATED = 4
# Every link reads two features for each.
MOST_PARTNERS = 64


def possible_configs(subject: Subject, settings: Mapping[str, Any]) -> list[TrainConfig]:
    """With fresh simulations, and with a pool."""
    if is_shipped(subject):
        return [to_config(settings)]
    return [suited_config(subject, fixed, settings) for fixed in (False, True)]


def suited_config(
    subject: Subject, fixed_rows: bool, settings: Mapping[str, Any], resumed: NetworkConfig | None = None
) -> TrainConfig:
    """The user's settings, on top of those that suit. A `resumed` run keeps its network."""
    schema = subject.schema
    chosen = msgspec.to_builtins(settings.get("network", {}))
    encoder = resumed.encoder if resumed else suited_encoder(subject, chosen)
    has_latents = any(variable.role == "latent" for variable in schema.variables)
    if encoder == "attention":
        suited = suited_settings(schema, fixed_rows)
        network: dict[str, Any] = {"rows": True, "chain": has_latents}
    else:
        suited, network = _chain_settings(schema, fixed_rows)
    return to_config(suited | dict(settings) | {"network": resumed or network | chosen | {"encoder": encoder}})


def suited_encoder(subject: Subject, network: Mapping[str, Any]) -> Encoder:
    """The declaration's, unless the simulator or the `network`'s settings use what only attention has."""
    schema = subject.schema
    schema.check_trainable()
    wanted = network.get("encoder", schema.encoder)
    if wanted not in (schema.encoder, "attention"):
        raise InvalidInput(f"these data take the encoder {schema.encoder}; leave this out", "network.encoder")
    is_selective = isinstance(subject, Simulator) and subject.context_options
    if not (is_selective or wanted == "attention" or any(map(network.get, ("period", "neighbours", "window")))):
        if not network.get("rows", True):
            raise InvalidInput("a network for these data always reads rows; leave this out", "network.rows")
        return schema.encoder
    if schema.trials:
        raise InvalidInput("trials are pooled; leave out the settings encoder, period and neighbours", "network")
    if len(schema.variables) > MOST_VARIABLES:
        cause = "these options (a design, keep_probability, period, neighbours or encoder) need attention"
        raise InvalidInput(f"{cause}, which takes up to {MOST_VARIABLES} variables", "variables")
    return "attention"


def _chain_settings(schema: Schema, fixed_rows: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """For a network without attention: its training, and its size."""
    latents = sum(variable.role == "latent" for variable in schema.variables)
    pooled = schema.encoder == "pooled"
    limits = schema.limits
    longest = min(schema.points[0], limits.max_observations + limits.max_joint) if pooled else 4
    width = 32 if latents <= 12 and (pooled or sum(schema.points) <= 64) else 64
    settings = {
        "longest_row": longest,
        "shortest_row": max(4, min(longest, 16)),
        "batch_size": 256 if pooled or sum(schema.points) <= 512 else 128,
        "whole_share": (0.3 if fixed_rows else 0.0) if pooled else 0.65,
        "short_bias": 0.3,
        "latent_weight": 2.0 if pooled else 3.0,
        "learning_rate": 0.008 * (32 / width) ** 0.5,
        "warmup_steps": 50,
        "weight_decay": (0.1 if pooled else 0.02) if fixed_rows else 0.005,
    }
    network = {"rows": True, "width": width, "hidden": 2 * width, "layers": 3 if pooled else 4}
    if not pooled:
        network["first_estimate"] = latents <= MOST_ESTIMATED
        series = sum(bool(variable.covariates) for variable in schema.data)
        if 1 < series <= MOST_PARTNERS or (not series and len(schema.data) > LEARNED_PARTNERS + 1):
            network["partners"] = True
    elif len(schema.data) > 1:
        network["missing_patterns"] = True
    if pooled and min(schema.points[0], limits.max_observations // len(schema.data)) > SHORT_TABLE:
        settings |= {
            "longest_row": SHORT_TABLE,
            "batch_size": 384,
            "whole_share": 0.0,
            "weight_decay": 0.05,
            "learning_rate": 0.009,
        }
        network |= {"long_tables": True, "layers": 4}
    return settings, network


def default_name(subject: Subject) -> str:
    return f"my-{subject.schema.name}" if is_shipped(subject) else model_name(subject.schema.name)


def suited_settings(schema: Schema, fixed_rows: bool) -> dict[str, Any]:
    """For attention. `fixed_rows` says that the same simulations will be seen again and again."""
    limits = schema.limits
    same_points = all(variable.repeats for variable in schema.data)
    longest = min(sum(schema.points), min(limits.max_observations, MOST_OBSERVATIONS) + limits.max_joint)
    shortest = longest if longest <= ONE_LENGTH else 32 if same_points else 16
    latents = sum(variable.role == "latent" for variable in schema.variables)
    query_share = (0.25 if same_points else 0.5) if latents else 1.0
    tokens = 1 + len(schema.parameters) + 3 * latents + shortest * (1 + query_share)
    return {
        "longest_row": longest,
        "shortest_row": max(4, shortest),
        "batch_size": int(np.clip(STEP_TOKENS / tokens, 16, 128)),
        "query_share": query_share,
        # Who always measures the same points mostly brings all of them.
        "whole_share": 0.65 if same_points and latents else 0.0,
        "joint_share": 0.8 if same_points else 0.0,
        "short_bias": 0.0 if same_points else 1.2,
        "latent_weight": 3.0,
        "learning_rate": 4e-3,
        "weight_decay": 0.1 if fixed_rows else 0.02,
    }
