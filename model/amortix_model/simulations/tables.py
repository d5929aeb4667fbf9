"""Whole simulations in the columns of a network without attention, and the scales that they suggest."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from amortix.spec.arrays import NO_VALUE
from amortix_model.encoding import layout as col
from amortix_model.encoding.codec import Codec
from amortix_model.encoding.features import (
    AXES,
    CENTRES,
    ERRORS,
    FACTORS,
    KNEES,
    PARTNERS,
    PRECISION_ROOT,
    ROOTS,
    SLOPES,
    SPREADS,
    ZOOM,
    Features,
    plain_scales,
)
from amortix_model.encoding.fixed_shape import SHORTEST_SUMMARIZED, column_variables, has_root
from amortix_model.encoding.layout import Bools, Floats, Ints, Tokens
from amortix_model.encoding.pooled_rows import PooledRows
from amortix_model.encoding.principal_axes import learn_whitening
from amortix_model.encoding.residuals import learn_factors
from amortix_model.network.config import NetworkConfig
from amortix_model.simulations.simulation import Stored

# A column's spread is at least this share of its variable's, a count's so many whole numbers, and a root's this.
LEAST_SHARE, LEAST_CELLS, LEAST_ROOT = 1.0, 2.0, 3.0
# A column has heavy tails if its central 98% span so many times its central half. A normal's span 3.4 times.
HEAVY_TAILS, HEAVY_KNEE = 7.0, 1.0
# The usual knee bends a column by 1% of its spread, which is more than a good estimate's error.
STRAIGHT_KNEE = 100.0
CONSTANT_SPREAD = 1e-3
LEAST_ZOOMED = 1e-5
ROWS_A_SLOPE = 10
# A linear estimate that is not the whole answer only leaves the network a rougher function to learn. So it is kept
# only if its errors are this close to normal, in excess kurtosis, and if curves explain at most so much more of them.
MOST_KURTOSIS, MOST_EXPLAINED = 0.5, 0.02
# As a share of the prior's spread. With values missing, the network must move an estimate by the whole of that.
LEAST_ERROR = 0.3
LEAST_ESTIMATED = 1e-3
RIDGE = 0.01
LEAST_PARTIAL = 0.1
# Each pattern of missing values takes a solve, which for more columns would cost more than the training step.
MOST_IMPUTED = 48
# So many simulations show whether the noise varies.
ROWS_FOR_NOISE = 400


class Table(NamedTuple):
    """On the network's scale."""

    parameters: Tokens  # [simulations, parameters]
    data: Tokens  # [simulations, columns], or where rows are pooled [simulations, rows, outputs and conditions]

    def take(self, index: np.ndarray) -> Table:
        return Table(self.parameters[index], self.data[index])


def table_of(stored: Stored, codec: Codec, features: Features) -> Table:
    layout = codec.layout
    schema = stored.schema
    var = features.parameters.var
    parameters = codec.transform[var].forward(stored.rows[:, np.searchsorted(layout.parameters, var)])
    if isinstance(features.observed, PooledRows):
        return Table(parameters.astype(np.float32), _scaled_rows(schema.table(stored.rows), codec))
    if not layout.covariates:
        values = stored.rows[:, len(var) :]
    else:
        values = np.full((len(stored.rows), len(features.data)), np.nan)
        low, high = np.array([c.bounds for c in layout.covariates]).T
        for i, (variable, own, x) in zip(layout.data, schema.series(stored.rows), strict=True):
            x = x[:1] if (x == x[:1]).all() else x
            x = 2 * (x - low) / (high - low) - 1 if variable.covariates else np.zeros((1, 1, len(low)))
            values[np.arange(len(values))[:, None], features.observed.column_of(np.array(i), x.astype("f4"))] = own
    z = codec.transform[features.data.var].forward(values)
    z = np.where(features.data.labels > 0, z, np.clip(z, -col.LARGEST_VALUE, col.LARGEST_VALUE))
    return Table(parameters.astype(np.float32), z.astype(np.float32))


def _scaled_rows(table: Floats, codec: Codec) -> Tokens:
    """As `PooledRows` takes them. A NaN that is too rare to have been found as an outcome is a missing value."""
    layout = codec.layout
    scaled = np.empty(table.shape, np.float32)
    for column, var in enumerate(layout.data):
        values = table[..., column]
        if layout.is_categorical[var]:
            z = np.minimum(values, layout.label_counts[var] - 1)
        else:
            z = codec.transform[var].forward(values).clip(-col.LARGEST_VALUE, col.LARGEST_VALUE)
        if not (layout.is_categorical[var] and layout.nan_is_outcome[var]):
            z[values == NO_VALUE] = NO_VALUE if layout.nan_is_outcome[var] else np.nan
        scaled[..., column] = z
    for column, covariate in enumerate(layout.covariates, len(layout.data)):
        low, high = covariate.bounds or (-1, 1)
        scaled[..., column] = (
            table[..., column] if covariate.labels else (table[..., column] - low) * (2 / (high - low)) - 1
        )
    return scaled


def has_precise_estimates(stored: Stored, codec: Codec, config: NetworkConfig) -> bool:
    """Whether some latent's linear estimate is its whole answer, and narrower than a network would use by itself."""
    errors = learn_scales(stored, codec, replace(config, linear_start=True))[ERRORS]
    return bool((errors < LEAST_ERROR * plain_scales(codec.layout, config)[ERRORS]).any())


def has_faint_axes(stored: Stored, codec: Codec, config: NetworkConfig) -> bool:
    """Whether the data vary far less in some direction than a column does, as slight noise on a smooth curve does."""
    layout = codec.layout
    var = column_variables(layout)
    # Counts and longer series have features of their own that show their noise.
    is_summarized = len(layout.covariates) == 1 and len(layout.covariates[0].values) >= SHORTEST_SUMMARIZED
    if is_summarized or layout.is_count[var].any() or len(var) > min(MOST_IMPUTED, len(stored.rows) / ROWS_A_SLOPE):
        return False
    features = Features(layout, config, learn_scales(stored, codec, config))
    return learn_whitening(features.data, table_of(stored, codec, features).data)[1]


def has_varying_noise(stored: Stored, codec: Codec, config: NetworkConfig) -> bool:
    """Whether the residuals of many values are larger in some simulations than in others, beyond chance."""
    if len(column_variables(codec.layout)) <= MOST_IMPUTED:
        return False
    config = replace(config, residuals=True)
    stored = Stored(stored.schema, stored.rows[:ROWS_FOR_NOISE])
    features = Features(codec.layout, config, learn_scales(stored, codec, config))
    assert features.residuals
    return features.residuals.varies(features.data.squashed(table_of(stored, codec, features).data))


def learn_scales(
    stored: Stored, codec: Codec, config: NetworkConfig, zoom: bool = False, estimated: bool = False
) -> dict[str, Tokens]:
    """Where the data hold `estimated` latents, the linear estimates are kept whatever their errors look like."""
    layout = codec.layout
    pooled = config.encoder == "pooled"
    scales = plain_scales(layout, config)
    features = Features(layout, config, scales)
    table = table_of(stored, codec, features)
    if zoom:
        low, high = np.quantile(table.parameters, [0.16, 0.84], axis=0)
        spreads = np.where(high > low, (high - low) / 2, table.parameters.std(0)).clip(min=LEAST_ZOOMED)
        scales[ZOOM] = np.stack([(low + high) / 2, spreads], dtype=np.float32)
        scales[ERRORS] = scales[ZOOM][1, : features.latents].copy()
        table = table._replace(parameters=table.parameters - scales[ZOOM][0])
    var = features.data.var
    numeric = features.data.labels == 0
    values = table.data[..., : len(var)].reshape(-1, len(var)).astype(np.float64)
    if pooled:
        values = np.column_stack([np.resize(column[np.isfinite(column)], len(column)) for column in values.T])
    values = np.nan_to_num(values)
    transform = codec.transform[var]
    centres, spreads = _trimmed_moments(values)
    lowest, low, middle, high, highest = np.quantile(values, [0.01, 0.25, 0.5, 0.75, 0.99], axis=0)
    is_heavy = (highest - lowest > HEAVY_TAILS * (high - low)) & (high > low) & numeric & ~layout.is_count[var]
    centres = np.where(is_heavy, middle, centres)
    spreads = np.where(is_heavy, np.maximum((high - low) / 1.35, spreads / 1000), spreads)
    scales[KNEES][is_heavy] = HEAVY_KNEE
    if config.starts_linear:
        scales[KNEES][:] = np.where(is_heavy, HEAVY_KNEE, STRAIGHT_KNEE)
        # The estimates have no intercept, so the data are centred on their value at the latents' centre.
        design = np.column_stack([np.ones(len(values)), table.parameters[:, : features.latents]])
        is_number = np.r_[True, features.parameters.labels[: features.latents] == 0]
        if not pooled:
            centres = np.where(is_heavy, centres, np.linalg.lstsq(design[:, is_number], values)[0][0])
    low, high = transform.cell(transform.to_user(centres))
    spreads = _not_magnified(var, spreads, LEAST_CELLS * (high - low))
    scales[CENTRES][numeric] = centres[numeric]
    scales[SPREADS][numeric] = np.where(spreads > 1e-12, spreads, CONSTANT_SPREAD)[numeric]
    if not pooled:
        rooted = has_root(layout, var)
        rates = transform.spread[rooted] / 2
        centres, spreads = _trimmed_moments(np.exp(rates * values[:, rooted]))
        least = LEAST_ROOT * np.exp(-transform.centre[rooted] / 2)
        scales[ROOTS][:, rooted] = rates, centres, _not_magnified(var[rooted], spreads, least)
    if config.reads_axes:
        scales[AXES], _ = learn_whitening(features.data, table.data)
    if config.reads_residuals:
        scales[FACTORS] = learn_factors(features.data, table.data)
    if not pooled and len(values) >= ROWS_A_SLOPE * len(var):
        numbers = features.data.numbers(table.data).astype(np.float64)
        latents = np.flatnonzero(features.parameters.labels[: features.latents] == 0)
        slopes, errors = _linear_estimates(numbers, table.parameters[:, latents].astype(np.float64))
        kept = _are_plain_noise(errors, numbers) | estimated
        least = LEAST_ESTIMATED if config.starts_linear else LEAST_ERROR
        scales[SLOPES][:, latents[kept]] = slopes[:, kept]
        scales[ERRORS][latents[kept]] = np.maximum(errors.std(0), least * scales[ERRORS][latents])[kept]
        if config.reads_partners and not layout.covariates:
            scales[PARTNERS][:] = _partners(numbers, table.parameters, scales[PARTNERS].shape[1])
        if config.starts_linear and len(var) <= MOST_IMPUTED:
            scales[PRECISION_ROOT] = np.linalg.cholesky(len(numbers) * np.linalg.inv(_gram(numbers))).astype(np.float32)
    return scales


def _trimmed_moments(values: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and SD, with its extremes drawn in unless they are all that varies."""
    trimmed = values.clip(*np.quantile(values, [0.01, 0.99], axis=0))
    return trimmed.mean(0), np.where(trimmed.std(0) > 1e-12, trimmed.std(0), values.std(0))


def _not_magnified(var: Ints, spreads: Floats, least: Floats) -> Floats:
    """A place where a series hardly varies shows mostly noise, and so does a count that is mostly zero."""
    usual = np.bincount(var, spreads)[var] / np.bincount(var)[var]
    return np.maximum(np.maximum(spreads, LEAST_SHARE * usual * (spreads > 1e-12)), least)


def _are_plain_noise(errors: Floats, numbers: Floats) -> Bools:
    """For each latent: whether its errors look normal, with a mean and a variance that the data do not change."""
    standard = errors / errors.std(0).clip(min=1e-12)
    curves = np.column_stack([np.ones(len(numbers)), numbers, numbers**2])
    both = np.column_stack([standard, standard**2 - 1])
    fitted = curves @ np.linalg.solve(curves.T @ curves + np.eye(curves.shape[1]), curves.T @ both)
    explained = fitted.var(0) / both.var(0).clip(min=1e-12) - 1.5 * curves.shape[1] / len(curves)
    is_normal = np.abs((standard**4).mean(0) - 3) < MOST_KURTOSIS
    return np.asarray(is_normal & (explained.reshape(2, -1) < MOST_EXPLAINED).all(0))


def _partners(numbers: Floats, parameters: Tokens, count: int) -> Ints:
    """For each column, those that say most about it beyond all the rest, by partial correlation. -1 is none."""
    size = numbers.shape[1]
    precision = np.linalg.inv(_gram(np.column_stack([numbers, parameters, np.ones(len(numbers))])))[:size, :size]
    strength = np.abs(precision) / np.sqrt(np.outer(precision.diagonal(), precision.diagonal())) - np.eye(size)
    closest = np.argsort(-strength, 1)[:, :count]
    return np.where(np.take_along_axis(strength, closest, 1) > LEAST_PARTIAL, closest, -1)


def _gram(numbers: Floats) -> Floats:
    return np.asarray(numbers.T @ numbers + RIDGE * np.eye(numbers.shape[1]))


def _linear_estimates(numbers: Floats, latents: Floats) -> tuple[Floats, Floats]:
    """Slopes and errors of a ridge regression, without the slopes that chance would explain."""
    size = numbers.shape[1]
    gram = _gram(numbers)
    products = numbers.T @ latents
    inverse = np.linalg.inv(gram)
    slopes = inverse @ products
    variances = (latents - numbers @ slopes).var(0)
    for j, variance in enumerate(variances):
        kept = slopes[:, j] ** 2 > (4 + 2 * np.log(size)) * variance * inverse.diagonal()
        sparse = np.zeros(size)
        sparse[kept] = np.linalg.solve(gram[np.ix_(kept, kept)], products[kept, j])
        # Many small slopes can matter together. Akaike's criterion says whether they do.
        if (sparse - slopes[:, j]) @ gram @ (sparse - slopes[:, j]) < 2 * (~kept).sum() * variance + 4 * variance:
            slopes[:, j] = sparse
    return slopes, latents - numbers @ slopes
