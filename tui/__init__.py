"""The terminal user interface: the Textual app, the key map, screens and widgets."""
