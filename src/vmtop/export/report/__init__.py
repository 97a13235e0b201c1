"""`vmtop report`: a post-mortem of a recording."""
