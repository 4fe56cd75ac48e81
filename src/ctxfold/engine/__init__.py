"""One engine for every host. It does no I/O: a step yields each call that it needs made."""
