from scrapy.downloadermiddlewares.retry import RetryMiddleware


class Own(RetryMiddleware):
    pass
