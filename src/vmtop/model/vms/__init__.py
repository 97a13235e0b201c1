"""The tables of VMs: their state, setup, jobs and events."""
