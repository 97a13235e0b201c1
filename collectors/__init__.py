"""The agent: everything that reads the host. It knows no rates and no screen."""
