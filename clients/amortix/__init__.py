"""Amortix: send observations and priors, get posteriors, predictions and joint draws in your own units."""

from amortix.cards import Card, Limits
from amortix.client import AsyncClient, Client, connect, connect_async, local, local_async
from amortix.errors import (
    AmortixError,
    AmortixWarning,
    AtBoundWarning,
    BadModel,
    ContextExpired,
    Forbidden,
    InvalidInput,
    MissingExtra,
    NotFound,
    Overloaded,
    PoorFitWarning,
    TooLarge,
    TrainingFailed,
    Unauthorized,
    Unavailable,
)
from amortix.posterior import AsyncModel, AsyncPosterior, Model, Posterior
from amortix.results import Draws, LogProb, Prediction, Summary
from amortix.variables import Covariate, Variable, data, latent, setting
from amortix.wire import Fit, Prior

__all__ = [
    "AmortixError",
    "AmortixWarning",
    "AsyncClient",
    "AsyncModel",
    "AsyncPosterior",
    "AtBoundWarning",
    "BadModel",
    "Card",
    "Client",
    "ContextExpired",
    "Covariate",
    "Draws",
    "Fit",
    "Forbidden",
    "InvalidInput",
    "Limits",
    "LogProb",
    "MissingExtra",
    "Model",
    "NotFound",
    "Overloaded",
    "PoorFitWarning",
    "Posterior",
    "Prediction",
    "Prior",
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
    "setting",
]
