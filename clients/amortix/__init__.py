"""Amortix: send observations and priors, get posteriors, predictions and joint draws in your own units."""

from amortix.cards import Card, Limits
from amortix.client import AsyncClient, Client, connect, connect_async, local, local_async
from amortix.dataset import Dataset
from amortix.errors import (
    AmortixError,
    AmortixWarning,
    AtBoundWarning,
    BadModel,
    ContextExpired,
    Forbidden,
    InvalidInput,
    MissingExtra,
    NoLikelihood,
    NotFound,
    Overloaded,
    PoorFitWarning,
    RefinementFailed,
    TooLarge,
    TrainingFailed,
    Unauthorized,
    Unavailable,
)
from amortix.job_wire import DatasetInfo, JobInfo
from amortix.likelihoods import Likelihood
from amortix.many import Posteriors
from amortix.optimizer import AsyncOptimizer, Optimizer, Optimum, maximize, minimize
from amortix.posterior import AsyncModel, AsyncPosterior, Model, Posterior
from amortix.refining import Refine
from amortix.results import Draws, Evidence, LogProb, Prediction, Summary
from amortix.simulators import Simulator, simulator
from amortix.suggestions import Suggestions
from amortix.variables import Covariate, Variable, data, latent, setting, vector
from amortix.wire import Fit, Prior

__all__ = [
    "AmortixError",
    "AmortixWarning",
    "AsyncClient",
    "AsyncModel",
    "AsyncOptimizer",
    "AsyncPosterior",
    "AtBoundWarning",
    "BadModel",
    "Card",
    "Client",
    "ContextExpired",
    "Covariate",
    "Dataset",
    "DatasetInfo",
    "Draws",
    "Evidence",
    "Fit",
    "Forbidden",
    "InvalidInput",
    "JobInfo",
    "Likelihood",
    "Limits",
    "LogProb",
    "MissingExtra",
    "Model",
    "NoLikelihood",
    "NotFound",
    "Optimizer",
    "Optimum",
    "Overloaded",
    "PoorFitWarning",
    "Posterior",
    "Posteriors",
    "Prediction",
    "Prior",
    "Refine",
    "RefinementFailed",
    "Simulator",
    "Suggestions",
    "Summary",
    "TooLarge",
    "TrainingFailed",
    "Unauthorized",
    "Unavailable",
    "Variable",
    "connect",
    "connect_async",
    "data",
    "latent",
    "local",
    "local_async",
    "maximize",
    "minimize",
    "setting",
    "simulator",
    "vector",
]
