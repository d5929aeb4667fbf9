"""Importance sampling in NumPy alone, so that a server and the SDK correct the network with the same code."""
