"""The tables of KVM exits."""
