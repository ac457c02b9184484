"""Proxy routes: choosing one, their logins and their health."""
