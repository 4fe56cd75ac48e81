"""Runs that need no key: the real dsh, a scripted model, and files made for the purpose."""
