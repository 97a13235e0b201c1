"""KVM's exit counters, from debugfs and perf."""
