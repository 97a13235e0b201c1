"""Benchmarks of vmtop and of comparable tools. Run each module with `python -m`, as root."""
