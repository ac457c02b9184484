"""``FLEET_FEEDS=run``: items wait in a spool, and the run's end writes them as one feed."""
