"""Pure parsers of a VM's command line."""
