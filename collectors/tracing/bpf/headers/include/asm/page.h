// The loader defines PAGE_SIZE.
