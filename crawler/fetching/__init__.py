"""How a job is fetched: its route, its session, and by HTTP or a browser."""
