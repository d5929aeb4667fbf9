"""Field simulators: behaviour tokens, a world model, the checks that they compose, and exploration."""
