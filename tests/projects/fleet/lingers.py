import asyncio


class Lingers:
    async def process_request(self, request):
        if not request.url.endswith(("/0", "/1")):
            await asyncio.sleep(1)
