"""One table of fields per entity. They define columns, sorting, help, dump and the manual."""
