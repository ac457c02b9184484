"""Pages a second of one worker, against scrapy-redis, plain Scrapy and a bare loop."""
