"""A simulator with every kind of variable, whose names and labels would do harm if they were ever more than text."""

import numpy as np

import amortix
from amortix import Covariate, data, latent, setting

MARKUP = '<img src=x onerror="document.title=1">'
QUOTES = 'it\'s "$(touch pwned)" `id` \\'
LABELS = [MARKUP, QUOTES, "__proto__"]
WHEN = Covariate("length", (0, 10), unit="<b>days</b>")


@amortix.simulator(
    latent("constructor", labels=LABELS, description=MARKUP),
    latent("__proto__", (0.1, 10), log=True, unit="</script>"),
    latent("lambda", (-2, 2), description="a very long description " * 8),
    latent("größe", (0, 6), count=True),
    latent("a_name_that_goes_on_and_on_and_on_and_on_and_on_and_on_and_on", (0, 1)),
    setting("toString", labels=LABELS),
    data("class", at=WHEN, unit=MARKUP),
    data("valueOf", at=WHEN, labels=LABELS),
    data("name", count=True, log=False),
    max_observations=24,
)
def hostile(length, rng, **p):
    """<script>document.title = 2</script> A wave & its "mood"."""
    shift = LABELS.index(p["constructor"]) + LABELS.index(p["toString"])
    level = rng.normal(p["lambda"] + shift + np.sin(length) * np.log(p["__proto__"]), 0.3)
    return {"class": level, "valueOf": np.digitize(level, [1, 3]), "name": rng.poisson(3 + 4 * p["größe"])}
