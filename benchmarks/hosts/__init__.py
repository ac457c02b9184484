"""A crawl of very many hosts, some of them dead, by a worker with few descriptors."""
