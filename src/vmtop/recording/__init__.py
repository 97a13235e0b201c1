"""Samples on disk and in memory. docs/format.md describes the format, which is read for ever."""
