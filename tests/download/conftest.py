import contextlib
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.download.helpers import PASSWORDS
from tests.support.servers import LOOPBACK, Certificates, find_program, free_port, program
from tests.support.squid import Squid


@pytest.fixture
def chromium():
    return find_program("chromium-headless-shell") or program("chromium")


@pytest.fixture(scope="session")
def _squids():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Squid(*pair)) for pair in PASSWORDS.items()]


@pytest.fixture
def squids(_squids):
    """Two running proxies, "north" and "south". A test may kill them."""
    for squid in _squids:
        squid.start()
    return _squids


@pytest.fixture
def tls_url(tmp_path):
    """The address of an HTTPS site, and the headers of the requests that it has had."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", "9")
            self.end_headers()
            self.wfile.write(b"<p>hi</p>")

        def log_message(self, *args):
            pass

    seen, files = [], Certificates(tmp_path / "tls")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(files.certificate, files.key)
    with ThreadingHTTPServer((LOOPBACK, free_port()), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"https://{LOOPBACK}:{server.server_port}", seen
        server.shutdown()
