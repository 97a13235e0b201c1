"""Probes that aggregate in the kernel, compiled by the distribution's bcc."""
