"""Focused training as a job, and in this process."""
