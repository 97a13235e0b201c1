"""Running totals of trace events, kept the same way for BPF and for ftrace."""
