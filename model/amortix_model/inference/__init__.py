"""Answers from a trained model: marginals, joint draws, densities and the fit check."""
