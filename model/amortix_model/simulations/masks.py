"""What a training row observes, and in which order it learns its latents."""

from __future__ import annotations

import numpy as np

from amortix.spec.cards import Limits
from amortix_model.encoding.fixed_shape import FixedShape
from amortix_model.encoding.layout import Bools, Ints, Layout, Tokens

# Of the rows that ask for latents: those that take them as declared, as a draw of all does, and each by itself.
SHARE_DECLARED, SHARE_MARGINAL = 0.6, 0.25
# Of the rows that ask for data: those that know no latent, and all.
SHARE_NONE_KNOWN, SHARE_ALL_KNOWN = 0.5, 0.35
# Of the tables of several outputs: those that lack cells by chance, those where another column decides, and those
# whose rows follow so many patterns.
SHARE_CELLS, SHARE_CAUSED, SHARE_PATTERNS, PATTERNS = 0.07, 0.23, 0.2, 3
# Of the random subsets of a fixed shape: those that become a gap, and a regular subgrid. Among fewer values than this,
# chance gives such subsets often enough.
SHARE_GAP, SHARE_SUBGRID, FEWEST_FOR_GAPS = 0.25, 0.1, 16


def latent_times(asks_data: Bools, stated: Bools, parameters: int, rng: np.random.Generator) -> Tokens:
    """[rows, parameters]: when each becomes known. Settings always are, and a row that asks for data does so at 0.

    Latents with `stated` priors [rows, latents] come before the other declared ones.
    """
    latents = stated.shape[1]
    declared = np.arange(latents) + latents * ~stated
    style = rng.random(asks_data.shape)
    shuffled = rng.random((len(style), latents))
    in_turn = np.where(style < SHARE_DECLARED, declared, shuffled * (style > SHARE_DECLARED + SHARE_MARGINAL))
    share = np.where(style < SHARE_NONE_KNOWN, 0, np.where(style > 1 - SHARE_ALL_KNOWN, 1, rng.random(style.shape)))
    times = np.full((len(style), parameters), -2.0, np.float32)
    times[:, :latents] = np.where(asks_data, shuffled - share, in_turn)
    return times


def fixed_shape_mask(
    shape: FixedShape, layout: Layout, focus: Ints, whole_share: float, limits: Limits, rng: np.random.Generator
) -> Bools:
    """[rows, columns]: everything, or else any subset, the earliest points or a window, of some of the variables.

    `focus` [rows, 1] is a column that the row asks for, or -1 where it asks for latents.
    """
    size = len(shape.columns)
    seen = np.ones((len(focus), size), bool)
    whole_share *= size <= limits.max_observations
    partial = np.flatnonzero((focus[:, 0] >= 0) | (rng.random(len(focus)) >= whole_share))
    focus = focus[partial]
    style, level, skew, thinned, uneven, start = rng.random((6, len(focus), 1), np.float32)
    # Few values, and all but a few, are common.
    level = np.where(skew < 0.2, level**4, np.where(skew > 0.8, 1 - level**4, level))
    level *= min(1.0, (limits.max_observations + limits.max_joint) / size)
    kept = rng.random((len(focus), size), np.float32) < level
    if FEWEST_FOR_GAPS <= size <= limits.max_observations:
        kept = _gaps_and_subgrids(shape, kept, rng)
    if layout.covariates:
        x = shape.x
        end = np.where(focus < 0, 2.2 * rng.random(focus.shape) - 1, np.nan_to_num(x[focus], nan=2.0))
        # A forecast may reach far ahead. The fit check asks for the very next value.
        end = np.where((focus >= 0) & (skew > 0.6), -1 + (end + 1) * rng.random(focus.shape), end)
        early = (x < end) | ((x == end) & kept)
        within = early & ((style > 0.1) | (x >= -1 + (end + 1) * start)) & (kept | (thinned < 0.7))
        kept = np.where((style < 0.5) & ~np.isnan(x), within, kept)
    _, vector = np.unique(layout.vector[shape.columns.var], return_inverse=True)
    if vector.any():
        share = rng.random((len(focus), vector.max() + 1), np.float32)[:, vector]
        kept = np.where(uneven < 0.3, (share > 0.4) & (kept | (share > 0.6)), kept)
    seen[partial] = kept & (np.arange(size) != focus)
    return seen


def _gaps_and_subgrids(shape: FixedShape, kept: Bools, rng: np.random.Generator) -> Bools:
    """In place of some rows of `kept`: all but one stretch, or every second, third or fourth place."""
    size = kept.shape[1]
    style, centre, width, offset = rng.random((4, len(kept), 1), np.float32)
    place = np.where(np.isnan(shape.x), np.linspace(-1, 1, size, dtype=np.float32), shape.x)
    gaps, subgrids = np.flatnonzero(style < SHARE_GAP), np.flatnonzero(style > 1 - SHARE_SUBGRID)
    kept[gaps] = np.abs(place - (2 * centre[gaps] - 1)) > 0.5 * width[gaps] ** 2
    step = 2 + (3 * width[subgrids] ** 2).astype(np.int64)
    kept[subgrids] = np.unique(place, return_inverse=True)[1] % step == (step * offset[subgrids]).astype(np.int64)
    return kept


def context_sizes(count: int, length: int, is_shortest: bool, whole_share: float, rng: np.random.Generator) -> Ints:
    """[count, 1] numbers of pooled rows. Shorter batches teach the smaller ones, at less cost."""
    # An empty context is unlike all others, so it is drawn more often.
    sizes = rng.integers(-(length // 8) if is_shortest else length // 3, length + 1, (count, 1)).clip(min=0)
    return np.where(rng.random(sizes.shape) < whole_share, length, sizes)


def with_gaps(tables: Tokens, outputs: int, sizes: Ints, rng: np.random.Generator) -> Tokens:
    """Each table's first `sizes` rows: mostly whole, and else without some columns or some cells."""
    tables = tables.copy()
    tables[..., :outputs][~_rows_mask(tables, outputs, sizes, rng)] = np.nan
    tables[np.isnan(tables[..., :outputs]).all(2)] = np.nan
    return tables


def _rows_mask(tables: Tokens, columns: int, sizes: Ints, rng: np.random.Generator) -> Bools:
    shape = count, rows, _ = *tables.shape[:2], columns
    seen = (np.arange(rows) < sizes)[..., None]
    if columns == 1:
        return seen
    style = rng.random(count)
    kept = np.ones(shape, bool)
    cells, patterns = np.flatnonzero(style < SHARE_CELLS), np.flatnonzero(style > 1 - SHARE_PATTERNS)
    kept[cells] = rng.random((len(cells), rows, columns), "f4") > rng.random((len(cells), 1, columns)) ** 2
    kept[patterns] = _patterns(len(patterns), rows, columns, rng)
    caused = np.flatnonzero((style >= SHARE_CELLS) & (style < SHARE_CELLS + SHARE_CAUSED))
    kept[caused] = _missing_at_random(tables[caused], columns, rng)
    return np.asarray(seen & kept)


def _missing_at_random(tables: Tokens, outputs: int, rng: np.random.Generator) -> Bools:
    """Some outputs are missing where another column is high, or low. That one stays, so no posterior changes."""
    count, rows, columns = tables.shape
    cause = rng.integers(columns, size=len(tables))
    values: Tokens = tables[np.arange(count), :, cause] * rng.choice([-1, 1], (count, 1))
    # The first row sets the level, since later ones may be cut off.
    is_beyond = np.where(rng.random((count, 1)) < 0.5, values > values[:, :1], values >= values[:, :1])
    is_beyond &= rng.random((count, rows), "f4") < 2.5 * rng.random((count, 1))
    order = rng.random((count, outputs)) + (np.arange(outputs) == cause[:, None])
    is_lost = order.argsort(1).argsort(1) < 1 + (outputs - 1) * rng.random((count, 1)) ** 3 // 1
    return np.asarray(~(is_beyond[..., None] & is_lost[:, None]))


def _patterns(count: int, rows: int, columns: int, rng: np.random.Generator) -> Bools:
    """A few sets of columns, as where tables were joined or an output is dear. A set may have few rows, or none."""
    # Each lacks one column at least, and keeps one. But the first is complete.
    sizes = rng.integers(1, columns, (count, PATTERNS, 1))
    sizes[:, 0] = columns
    sets = rng.random((count, PATTERNS, columns)).argsort(2) < sizes
    is_used = (rng.random((count, PATTERNS)) < 0.6) | (np.arange(PATTERNS) == 1)
    shares = is_used * float(rows) ** -(1.3 * rng.random((count, PATTERNS)) ** 2)
    ends = shares.cumsum(1)
    which = (rng.random((count, rows, 1)) * ends[:, None, -1:] > ends[:, None]).sum(2)
    return np.asarray(sets[np.arange(count)[:, None], which])


def earlier_in_row(column: Ints, columns: int, rng: np.random.Generator) -> Bools:
    """[tables, links, columns]: a row is drawn in its declared order, though not always whole."""
    skipped = (rng.random((*column.shape, 1)) < 0.3) & (rng.random((*column.shape, columns)) < 0.6)
    return np.asarray((np.arange(columns) < column[..., None]) & ~skipped)
