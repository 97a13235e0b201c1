"""Stores samples on disk and in memory. Every version of the format must stay readable.

docs/format.md describes it.
"""
