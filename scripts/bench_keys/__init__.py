"""Benchmarks of the key centre: `make bench-keys`."""
