"""The shared state of a crawl, in Redis."""
