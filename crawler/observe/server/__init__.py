"""``fleet serve``: the whole fleet's metrics and the dashboard."""
