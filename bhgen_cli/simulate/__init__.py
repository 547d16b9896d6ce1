"""Studies with known truth, for users, tests and benchmarks alike."""
