"""A loopback proxy that plays every https site itself. It has no code that could forward."""

import contextlib
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme


class StandIn(ThreadingHTTPServer):
    """``pages`` maps a URL to a body, a status, or a ``Moved``. Anything else is a 404."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = {}
        self.requested = []
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        hosts = ("www.bbc.com", "www.bbc.co.uk", "feeds.bbci.co.uk")
        trustme.CA().issue_cert(*hosts).configure_cert(self.tls)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class Moved(str):
    """A redirect to this URL."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    origin = ""

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()
        self.connection.close()

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.origin = "https://" + self.path.removesuffix(":443")
        self.rfile.close()
        self.request = self.server.tls.wrap_socket(self.connection, server_side=True)
        self.setup()
        self.close_connection = False

    def do_GET(self):
        url = self.origin + self.path
        self.server.requested.append(url)
        page = self.server.pages.get(url, 404)
        status, body = (page, b"") if isinstance(page, int) else (200, page)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(301 if isinstance(page, Moved) else status)
        if isinstance(page, Moved):
            self.send_header("Location", page)
        kind = {"xml": "application/xml", "txt": "text/plain"}.get(url[-3:], "text/html")
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass
