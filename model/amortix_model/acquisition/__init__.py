"""Choosing where to measure next."""
