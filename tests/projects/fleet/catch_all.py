from scrapy.http import Response


class Own:
    def process_exception(self, request, exception):
        return Response(request.url, status=299)
