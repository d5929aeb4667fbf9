"""Exact answers, worked out beside the engine so that ordinary requests do not wait for them."""
