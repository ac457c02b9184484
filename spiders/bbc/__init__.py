"""The parts of ``bbc_news``: the site's addresses, its templates, and the planner."""
