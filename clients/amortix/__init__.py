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
    PopulationFailed,
    RefinementFailed,
    TooLarge,
    TrainingFailed,
    Unauthorized,
    Unavailable,
    UnfamiliarField,
)
from amortix.field_simulators import FieldSimulator, field_simulator
from amortix.field_wire import Behaviour
from amortix.job_wire import DatasetInfo, JobInfo
from amortix.likelihoods import Likelihood
from amortix.many import Posteriors
from amortix.optimizer import AsyncOptimizer, Optimizer, Optimum, maximize, minimize
from amortix.populations.amortized import population_task
from amortix.populations.pool import sobol_pool
from amortix.populations.result import Population
from amortix.populations.summaries import read_summaries
from amortix.posterior import AsyncModel, AsyncPosterior, Model, Posterior
from amortix.refining import Refine
from amortix.results import Draws, Evidence, LogProb, Prediction, Summary
from amortix.simulators import Simulator, simulator
from amortix.suggestions import Suggestions
from amortix.trajectories import Trajectories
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
    "Behaviour",
    "Card",
    "Client",
    "ContextExpired",
    "Covariate",
    "Dataset",
    "DatasetInfo",
    "Draws",
    "Evidence",
    "FieldSimulator",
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
    "Population",
    "PopulationFailed",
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
    "Trajectories",
    "Unauthorized",
    "Unavailable",
    "UnfamiliarField",
    "Variable",
    "connect",
    "connect_async",
    "data",
    "field_simulator",
    "latent",
    "local",
    "local_async",
    "maximize",
    "minimize",
    "population_task",
    "read_summaries",
    "setting",
    "simulator",
    "sobol_pool",
    "vector",
]
