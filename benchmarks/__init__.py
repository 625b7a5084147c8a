"""Benchmarks of speed, memory and accuracy. `python -m benchmarks --help` lists them; see docs/performance.md."""
