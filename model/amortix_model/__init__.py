"""The Amortized Conditioning Engine: networks, inference, tasks and training."""
