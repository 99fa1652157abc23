"""The kinds of operation."""

NONE = -1  # in any number column: null

OPS = ("read", "write", "page", "external_write")
READ, WRITE, PAGE, EXTERNAL_WRITE = range(4)
READS = (READ, PAGE)
