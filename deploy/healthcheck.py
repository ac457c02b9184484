"""The image's health check: a worker answers on FLEET_METRICS_PORT, and ``serve`` on 9400."""

import os
import sys
from contextlib import suppress
from http.client import HTTPConnection, HTTPException

for port in (int(os.environ.get("FLEET_METRICS_PORT") or 0), 9400):
    with suppress(OSError, HTTPException):
        connection = HTTPConnection("127.0.0.1", port, timeout=8)
        connection.request("GET", "/healthz")
        if connection.getresponse().status == 200:
            sys.exit(0)
sys.exit("Nothing answers at /healthz.")
