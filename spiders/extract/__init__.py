"""Turns bytes from any site into fields. Nothing here does I/O."""
