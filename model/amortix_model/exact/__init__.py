"""The model's side of exact answers: the network's proposal, tasks' likelihoods, and predictions from given latents."""
