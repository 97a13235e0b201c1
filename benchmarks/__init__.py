"""Measures vmtop beside its peers. Run each module with `python -m`, as root."""
