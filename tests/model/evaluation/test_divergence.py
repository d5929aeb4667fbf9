"""The KL from the exact posterior, where a model is exact by construction."""

import numpy as np
import pytest
from random_models import encode, random_card_and_weights

from amortix import Likelihood, data, latent, vector
from amortix.spec.wire import Prior, Token
from amortix_model.evaluation.cases import Case
from amortix_model.evaluation.divergence import joint_divergence
from amortix_model.inference.rows import points_of
from amortix_model.loading import load_model


def test_doubted_priors_on_the_parts_of_a_vector_hold_or_fail_together():
    variables = (*vector(latent("w", (0, 1), trust=0.5), 3), data("y"))
    model = load_model(*random_card_and_weights(variables, {"y": (0.0, 1.0)}))
    [unobserved] = encode(model, [Token(f"w[{part}]", prior=Prior(mean=0.3, sd=0.05)) for part in range(3)])
    latents = points_of(model.layout, model.layout.latents, np.full(3, 0.3))
    likelihood = Likelihood(lambda w, y: 0.0)
    assert joint_divergence(model, likelihood, Case(unobserved, latents, latents[:0]), 0) == pytest.approx(0, abs=1e-9)
