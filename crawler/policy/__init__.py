"""Decisions over plain values, free of I/O."""
