"""Rules for KVM exits."""
