"""Turns samples into frames: tables of rates, in which unknown is None."""
