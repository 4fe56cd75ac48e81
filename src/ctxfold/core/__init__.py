"""The vocabulary that every host shares. Nothing here does I/O."""
