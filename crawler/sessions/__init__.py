"""Cookies and named sessions, shared by the fleet."""
