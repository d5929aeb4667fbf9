"""Whether more time, more simulations or other data would improve a finished run."""

from __future__ import annotations

from msgspec.structs import replace

from amortix.spec.cards import Card
from amortix.spec.declarations import listed
from amortix_model.training.checkpoint import Record
from amortix_model.training.early_stopping import gain_since

# In nats a simulation, over the second half of the steps.
NOTABLE_GAIN = 0.02
# After so many passes over a dataset, a network has taken most of what it holds.
MANY_PASSES = 10
# Before so many steps, a flat loss may mean that learning has not begun.
FEWEST_STEPS = 300
# In nats of KL from the exact posterior.
NEARLY_EXACT = 0.03


def advice(record: Record, rows: int) -> str:
    """`rows` is how many different simulations it learned from, or 0 if they were always fresh."""
    if _is_short(record):
        return f"Training took only {record.step} steps. More time would help."
    if not record.held_out_losses:
        return ""
    if record.stopped_early or record.levelled_off:
        ended = "Training stopped by itself, as it no longer gained."
    elif not _was_gaining(record):
        ended = "Training had all but stopped gaining when its budget ended."
    else:
        wanted = "time would help"
        if rows and record.simulations > MANY_PASSES * rows:
            wanted += ", and so would more simulations"
        return f"Training was still gaining when its budget ended. More {wanted}."
    return f"{ended} {'More simulations could help, and more' if rows else 'More'} time would do little."


def advised(card: Card, record: Record, rows: int) -> Card:
    """With its advice extended to the latents that were measured to fall short."""
    if not (card.training and card.quality and card.quality.recovery):
        return card
    latents = card.quality.recovery.latents

    def named(finding: str) -> str:
        return listed(name for name, latent in latents.items() if finding in (latent.verdict, latent.calibration))

    lacks_time = _is_short(record) or _was_gaining(record)
    more = "more simulations" if rows and not lacks_time else "more time"
    is_exact = (joint := card.quality.joint) and joint.kl is not None and joint.kl < NEARLY_EXACT
    sentences = [card.training.advice]
    if is_exact:
        sentences = ["Its posteriors are close to exact, so more training would mainly improve its predictions."]
    if unlearned := named("not learned"):
        sentences.append(f"The model learns next to nothing about {unlearned}.")
        if (lacks_time or rows) and not is_exact:
            sentences.append(f"Try {more}; if that changes nothing, the data are the limit.")
    if wide := named("partly recovered"):
        why = ", as exact ones do" if is_exact else ". Exact ones may too,"
        sentences.append(f"The posteriors of {wide} stay wide{why} where the data say little.")
    if unlearned or wide:
        sentences.append("Beyond training, only other data tell more: more outputs, places or conditions.")
    if names := named("several modes"):
        sentences.append(f"The data leave separate modes of {names}, so read draws and not means.")
    for fault in ("too narrow", "too wide"):
        if names := named(fault):
            sentences.append(f"The intervals of {names} are {fault}; train it with {more}.")
    return replace(card, training=replace(card.training, advice=" ".join(sentences).strip()))


def _is_short(record: Record) -> bool:
    return record.step < FEWEST_STEPS and not (record.stopped_early or record.levelled_off)


def _was_gaining(record: Record) -> bool:
    """Unless held-out losses show otherwise."""
    if record.stopped_early or record.levelled_off:
        return False
    return gain_since(record, record.step / 2) >= NOTABLE_GAIN
