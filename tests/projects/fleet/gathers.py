import asyncio
import time


class Gathers:
    async def process_request(self, request):
        # Releases requests in bunches, long after their permits were due.
        await asyncio.sleep(1.5 - time.time() % 1.5)
