from scrapy.spidermiddlewares.base import BaseSpiderMiddleware


class ByTurn:
    def fingerprint(self, request):
        return f"{request.url} {request.meta.get('turn')}".encode()


class Turns(BaseSpiderMiddleware):
    def get_processed_request(self, request, response):
        request.meta["turn"] = min(response.meta["turn"] + 1, 2) if response else 0
        return request
