"""A model focused on one data set: its region of the prior, its rounds, and the check of each context."""
