"""One module for each view: the widgets that it consists of, and what each of them shows."""
