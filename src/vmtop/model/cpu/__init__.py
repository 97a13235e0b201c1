"""The tables of vCPU time and of run-queue waits."""
