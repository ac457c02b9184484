"""A crawl under a seeded mix of faults, whose store is then compared with the site."""
