"""Policies edit a `Draft`. None does I/O, and none knows a host or a provider."""
