"""The item pipeline of every contender: it notes when the last item came and what it all cost."""

import json
import os
import re
import resource
import time
from pathlib import Path

REPORT = "meter.json"


def peak_bytes() -> int:
    # On Linux, getrusage would count the memory of the parent at the time of the fork.
    if os.path.exists("/proc/self/status"):
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Meter:
    def open_spider(self) -> None:
        self.urls: set[str] = set()
        self.last_item_at = 0.0
        self.cpu_at_start = time.process_time()

    def process_item(self, item: dict) -> dict:
        self.urls.add(item["url"])
        self.last_item_at = time.time()
        return item

    def close_spider(self) -> None:
        report = {
            "items": len(self.urls),
            "last_item_at": self.last_item_at,
            "cpu_seconds": time.process_time() - self.cpu_at_start,
            "peak_bytes": peak_bytes(),
        }
        Path(REPORT).write_text(json.dumps(report))
