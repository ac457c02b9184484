"""What the frontier costs: ``python -m benchmarks.frontier``."""
