"""Serves the checkpoints of nanoACE (Luigi Acerbi), which is another network for the same kind of task."""
