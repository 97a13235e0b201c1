"""One table of fields for each entity. It drives columns, sorting, help, dump and the manual."""
