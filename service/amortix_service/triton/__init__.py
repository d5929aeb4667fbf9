"""Forward passes on NVIDIA's Triton server."""
