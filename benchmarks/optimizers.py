"""Other optimizers, each as its own documentation sets it up. Each evaluates `objective` so many times."""

import warnings

import numpy as np


def random_search(objective, bounds, evaluations, seed):
    for x in np.random.default_rng(seed).uniform(*np.transpose(bounds), (evaluations, len(bounds))):
        objective(x)


def tpe(objective, bounds, evaluations, seed):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(
        lambda trial: objective([trial.suggest_float(f"x{d}", *ends) for d, ends in enumerate(bounds)]), evaluations
    )


def botorch_log_ei(objective, bounds, evaluations, seed):
    """Sobol points, 2 (inputs + 1) of them; then the default GP, fitted anew at each step, in float64."""
    import torch
    from botorch.acquisition import LogExpectedImprovement
    from botorch.exceptions import ModelFittingError
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    inputs, (low, high) = len(bounds), np.transpose(bounds)
    cube = torch.tensor([[0.0] * inputs, [1.0] * inputs], dtype=torch.float64)
    x = torch.quasirandom.SobolEngine(inputs, scramble=True, seed=seed).draw(2 * inputs + 2, dtype=torch.float64)
    y = [-objective(low + (high - low) * unit) for unit in x.numpy()]
    with warnings.catch_warnings(action="ignore"):
        while len(y) < evaluations:
            gp = SingleTaskGP(x, torch.tensor(y, dtype=torch.float64)[:, None])
            try:
                fit_gpytorch_mll(ExactMarginalLogLikelihood(gp.likelihood, gp))
            except ModelFittingError:
                gp.eval()
            unit, _ = optimize_acqf(LogExpectedImprovement(gp, max(y)), cube, q=1, num_restarts=5, raw_samples=256)
            x = torch.cat([x, unit])
            y.append(-objective(low + (high - low) * unit[0].numpy()))


BASELINES = {"Random": random_search, "TPE": tpe, "BoTorch": botorch_log_ei}
