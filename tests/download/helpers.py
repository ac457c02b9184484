"""What the tests of this folder share."""

import base64
import contextlib
import gzip
import re
import threading
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import parse_qs, quote, urlsplit

from tests.projects import project_file
from tests.support.servers import LOOPBACK, Certificates, Server, free_port
from tests.support.squid import Squid

PASSWORDS = {"north": "n0rth:p@ss/word", "south": "s0uth-password"}
WRONG_PASSWORD = "wr0ng-password"
KEY = "a key that is long enough"
PLAYWRIGHT_HANDLERS = dict.fromkeys(
    ["http", "https"], "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"
)
_ASKING = project_file("download/asking")


def ask_for(fleet, *requests: dict, **settings) -> None:
    """Give the fleet a spider that makes a request from each of these arguments, and no more."""
    fleet.write("project/requests.txt", repr(requests))
    fleet.write_spider(_ASKING, RETRY_TIMES=0, **settings)


@contextlib.contextmanager
def raw_server(answer: bytes):
    """Sends these very bytes to every request. Gives its URL, and the heads that it has had."""

    class Handler(StreamRequestHandler):
        def handle(self):
            heads.append(b"".join(iter(lambda: self.rfile.readline().lstrip(), b"")))
            self.wfile.write(answer)

    heads = []
    with ThreadingTCPServer((LOOPBACK, free_port()), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_address[1]}", heads
        finally:
            server.shutdown()


class TlsSquid(Squid):
    """Its clients speak TLS to the proxy itself."""

    def __init__(self, name: str, password: str):
        super().__init__(name, password)
        self.files = files = Certificates(self.directory / "tls")
        port = rf"https_port \1 tls-cert={files.certificate} tls-key={files.key}"
        config = self.directory / "squid.conf"
        config.write_text(re.sub(r"http_port (\S+)", port, config.read_text()))

    def url(self, password: str | None = None) -> str:
        return super().url(password).replace("http://", "https://")


class RemoteChromium(Server):
    def __init__(self, directory, program: str):
        super().__init__(directory)
        self._program = program
        self.url = f"http://{self.host}:{self.port}"

    def command(self) -> list:
        return [
            *(self._program, "--headless", "--no-sandbox", f"--user-data-dir={self.directory}"),
            f"--remote-debugging-port={self.port}",
            f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",
        ]

    def stop(self) -> None:
        self.kill()


def via(hit) -> str:
    """The name of the Squid that passed a request on."""
    return hit.headers.get("Via", "1.1 direct").split()[1]


def redis_contents(server) -> bytes:
    """All that was ever written to it, and not only what is left."""
    files = [file for node in server.primaries for file in node.directory.rglob("*.aof")]
    assert files
    return b"".join(file.read_bytes() for file in files)


def leaks(fleet, redis_server, secrets, *more: str) -> set[str]:
    """The secrets that Redis, a log, the store, the evidence or ``more`` has in any usual form."""
    found = redis_contents(redis_server) + "".join(more).encode()
    for file in fleet.directory.rglob("*"):
        if file.is_file() and "project" not in file.parts and file.suffix != ".toml":
            found += (
                gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            )

    def forms(secret):
        yield from (secret.encode(), quote(secret, safe="").encode())
        yield base64.b64encode(f"crawler:{secret}".encode())

    return {secret for secret in secrets if any(form in found for form in forms(secret))}


class Shop:
    """A site with a login of three steps, each of which needs the cookie of the one before.

    /login sets a form token; posting it with a user's name leads to /confirm, which sets the
    cookie that /account and its ``orders`` pages need.
    """

    def __init__(self, orders: int = 6):
        self.orders = orders
        #: (path, the user whose cookie came with it, all its cookies, the proxy's name)
        self.hits: list[tuple[str, str | None, dict, str]] = []
        self.logins: list[str] = []
        #: The first request for one of these paths, or for a number in it, waits for its event.
        self.holds: dict[str, threading.Event] = {}
        self.most_at_once: dict[str, int] = {}
        self._at_once: dict[str, int] = {}
        self._users: dict[str, str] = {}
        self._lock = threading.Lock()
        self._events: list[threading.Event] = []
        self._server = ThreadingHTTPServer((LOOPBACK, free_port()), _ShopHandler)
        self._server.shop = self
        self._server.handle_error = lambda *_: None
        self.url = f"http://{LOOPBACK}:{self._server.server_port}"

    def hold(self, path: str) -> threading.Event:
        self._events.append(event := threading.Event())
        self.holds[path] = event
        return event

    def has_seen(self, path: str) -> bool:
        return any(hit[0].startswith(path) for hit in self.hits)

    def answer(self, path, cookies, form, proxy):
        user = self._users.get(cookies.get("auth"))
        with self._lock:
            self.hits.append((path, user, cookies, proxy))
            self._at_once[user] = self._at_once.get(user, 0) + 1
            self.most_at_once[user] = max(self.most_at_once.get(user, 0), self._at_once[user])
        if hold := self.holds.pop(path.rstrip("0123456789"), None):
            hold.wait()
        threading.Event().wait(0.01)
        with self._lock:
            self._at_once[user] -= 1
            return self._page(urlsplit(path).path, user, cookies, form)

    def _page(self, path, user, cookies, form):
        if path == "/login" and not form:
            token = f"token-{len(self.hits)}"
            page = f'<form method="post"><input name="token" value="{token}"></form>'
            return 200, {"Set-Cookie": f"form={token}"}, page
        if path == "/login" and form.get("token") == [cookies.get("form")]:
            return 303, {"Set-Cookie": f"pending={form['user'][0]}", "Location": "/confirm"}, ""
        if path == "/confirm" and "pending" in cookies:
            self.logins.append(cookies["pending"])
            self._users[secret := f"s3cret-cookie-{len(self.logins)}"] = cookies["pending"]
            return 200, {"Set-Cookie": f"auth={secret}; HttpOnly"}, '<a href="/account">go on</a>'
        if user and path == "/account":
            links = "".join(f'<a href="/orders/{n}">order</a>' for n in range(self.orders))
            return 200, {}, f"<h1>{user}</h1>{links}"
        if user and path.startswith("/orders/"):
            return 200, {}, f"<h1>{user}</h1>"
        return (404 if path == "/robots.txt" else 403), {}, "no"

    def pages(self) -> set[str]:
        return {f"{self.url}/account", *(f"{self.url}/orders/{n}" for n in range(self.orders))}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        for event in self._events:
            event.set()
        self._server.shutdown()
        self._server.server_close()


class _ShopHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        cookies = {n: m.value for n, m in SimpleCookie(self.headers.get("Cookie", "")).items()}
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        status, headers, page = self.server.shop.answer(self.path, cookies, form, via(self))
        self.send_response(status)
        for name, value in (headers | {"Content-Type": "text/html"}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page.encode())

    do_POST = do_GET

    def log_message(self, *args):
        pass
