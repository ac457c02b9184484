from scrapy_redis.spiders import RedisSpider


class Own(RedisSpider):
    name = "own"
    redis_key = "own:elsewhere"


for n in range(150):
    globals()[f"S{n}"] = type("S", (RedisSpider,), {"name": f"s{n}", "__module__": __name__})
