"""Populations from published summaries: all that needs no torch. `amortix_model.population` does the fitting."""
