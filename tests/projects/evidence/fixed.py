from spiders import bbc_news


class Fixed(bbc_news.BbcNews):
    async def _story(self, response):
        headline = response.css(".story-title").get()
        text = response.text.replace(headline, f"<h1>{headline}</h1>")
        return await super()._story(response.replace(body=text))
