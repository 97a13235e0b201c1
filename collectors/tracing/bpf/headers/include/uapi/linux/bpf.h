// bcc includes this, and needs nothing from it.
