"""A group's posterior from its people's own: each one's likelihood is the network's posterior over its prior."""
