"""Real servers, a local site and real workers for the tests and benchmarks."""
