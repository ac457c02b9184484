import scrapy


class Daily(scrapy.Spider):
    name = "daily"

    async def start(self):
        url, task = self.settings["START_URL"], {"fleet_task": {}}
        yield scrapy.Request(url, headers={"Authorization": "Bearer t"}, meta=task)
        profile = {"playwright_context_kwargs": {"user_data_dir": "profile"}}
        yield scrapy.Request(url + "?profile", meta=task | profile)

    def parse(self, response):
        yield {"url": response.url}
