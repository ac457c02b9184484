import random

from scrapy import Request
from scrapy.utils.request import fingerprint
from scrapy_redis.dupefilter import RFPDupeFilter

from crawler.scheduling.dupefilter import url_id

HOSTS = [
    "example.com",
    "EXAMPLE.com",
    "example.com:80",
    "example.com:8080",
    "bücher.de",
    "example.com.",
    "a..b",
    "[::1]",
]
PIECES = ["", "a", "A", ".", "..", "a.b", "~", "%7E", "%2f", "é", " ", "-_", ";p", '"', "\\"]
ENDINGS = ["", "/", "?", "?b=2&a=1", "?a=1&b=2", "?a", "?a=", "#top"]


def test_ids_are_scrapy_rediss_and_join_the_same_requests_as_scrapys():
    chance, theirs = random.Random(0), RFPDupeFilter(None, "")
    pairs = set()
    for _ in range(4000):
        path = "".join(f"/{piece}" for piece in chance.choices(PIECES, k=chance.randrange(3)))
        method, body = chance.choice([("GET", b"")] * 3 + [("POST", b""), ("POST", b"x")])
        url = f"http://{chance.choice(HOSTS)}{path}{chance.choice(ENDINGS)}"
        request = Request(url, method=method, body=body)
        ours = url_id(request.url, method, body)
        assert ours.hex() == theirs.request_fingerprint(request)[:16], request.url
        pairs.add((ours, fingerprint(request)))
    assert len(pairs) == len(dict(pairs)) == len({scrapys for _, scrapys in pairs}) < 4000
