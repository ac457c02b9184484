class Own:
    def process_response(self, request, response):
        return request
