"""Measurements too long or too dependent on the machine to be tests."""
