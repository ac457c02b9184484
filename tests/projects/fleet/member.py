import scrapy

from crawler.outcomes import JobFailed


class Shop(scrapy.Spider):
    """Signs in, then reads every product that the list links to."""

    name = "member"

    async def start(self):
        yield self.sign_in()

    def sign_in(self):
        meta = self.settings.getdict("SESSION")
        return scrapy.Request(f"{self.settings['SHOP']}/login", self.fill_form, meta=meta)

    def fill_form(self, response):
        form = {"token": response.css("[name=token]::attr(value)").get(), "password": "right"}
        meta = self.settings.getdict("SESSION")
        yield scrapy.FormRequest(response.url, formdata=form, callback=self.account, meta=meta)

    def account(self, response):
        yield response.follow("/list", self.products)

    def products(self, response):
        yield from response.follow_all(css="a", callback=self.product)

    def product(self, response):
        for price in response.css("b::text").getall():
            yield {"url": response.url, "price": price}


class Persistent(Shop):
    name = "persistent"

    def session_lost(self, request):
        yield self.sign_in()


class Local(Shop):
    """Its requests for products cannot be stored."""

    name = "local"

    def products(self, response):
        yield from response.follow_all(css="a", callback=lambda page: self.product(page))


class Wary(Persistent):
    name = "wary"
    handle_httpstatus_list = (401,)

    def product(self, response):
        if response.status == 401:
            raise JobFailed("login_page")
        yield from super().product(response)


class ByTheDoor(Persistent):
    """Finds the form by asking for a page that is behind it."""

    name = "by_the_door"

    def session_lost(self, request):
        yield scrapy.Request(f"{self.settings['SHOP']}/account", self.fill_form)
