"""The benchmarks behind Documentation/performance.md. Run them with `make bench`."""
