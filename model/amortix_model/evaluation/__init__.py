"""A model measured on simulations that it has not seen."""
