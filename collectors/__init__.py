"""The agent: everything that reads the host. It computes no rates and draws nothing."""
