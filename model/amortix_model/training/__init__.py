"""From a task to a trained, evaluated model."""
