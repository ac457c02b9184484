from tests.projects.fleet.with_errback import Own


class WithFiles(Own):
    name = "own"

    def parse(self, response):
        yield {"url": response.url, "file_urls": self.settings["FILE_URLS"]}
