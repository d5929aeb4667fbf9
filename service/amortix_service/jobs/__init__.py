"""Jobs: datasets on the shared disk, a queue in Redis, and the workers that take from it."""
