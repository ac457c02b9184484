import scrapy


class Chains(scrapy.Spider):
    """Starts 20 chains. Each page links to one new page, whose job is ``SHRINK`` bytes smaller."""

    name = "chains"

    async def start(self):
        for chain in range(20):
            yield self.link(chain, 0)

    def link(self, chain, step):
        meta = {"padding": "x" * (5 - step) * self.settings.getint("SHRINK")}
        url = f"{self.settings['START_URL']}?{chain}-{step}"
        return scrapy.Request(url, meta=meta, cb_kwargs={"chain": chain, "step": step})

    def parse(self, response, chain, step):
        yield {"url": response.url}
        if step < 4:
            yield self.link(chain, step + 1)
