"""Where aiohttp would differ from Scrapy's default handler."""

from tests.download.helpers import ask_for, raw_server
from tests.support.site import Answer


def test_headers_may_be_many_and_in_any_encoding(fleet, site):
    site.script("/latin", Answer(body="<p>x</p>", headers={"X-Name": "café"}))
    site.script("/many", Answer(body="<p>x</p>", headers={f"X-{n}": "1" for n in range(200)}))
    with raw_server(b"HTTP/1.0 200 OK\r\n\r\nfine") as (url, heads):
        latin = {"url": f"{url}/", "headers": {"X-Name": "café".encode("latin-1")}}
        ask_for(fleet, latin, {"url": site.url("/latin")}, {"url": site.url("/many")})
        fleet.crawl()
    names = {item["url"]: item["name"] for item in fleet.items()}
    assert names == {site.url("/latin"): "café", site.url("/many"): "", f"{url}/": ""}
    assert b"X-Name: caf\xe9\r\n" in heads[0]
