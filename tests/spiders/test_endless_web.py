"""Hosts and bodies that could stall or swamp a worker. Each ends in a known way."""

import contextlib
import socket
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest

from spiders.pages import DEPTH_LIMIT
from tests.support import crawls
from tests.support.wait import wait_for

MIB = 1024 * 1024


def gzip_of_blanks(mebibytes):
    """Never finished, which a reader finds out only at its end."""
    packer = zlib.compressobj(wbits=31)
    first, more = (packer.compress(b" " * MIB) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    return first + more * (mebibytes - 1)


class Handler(BaseHTTPRequestHandler):
    """Also answers as the proxy of any host."""

    def do_GET(self):
        self.server.asked.append(self.path)
        _, name, *rest = urlsplit(self.path).path.split("/")
        with contextlib.suppress(OSError):
            getattr(self, f"_{name}", self._page)(*rest)

    def _send(self, body, *headers):
        head = ["HTTP/1.0 200 OK", "Content-Type: text/html; charset=utf-8", *headers, "", ""]
        self.wfile.write("\r\n".join(head).encode() + body)

    def _page(self):
        self._send(b"<title>Here</title><p>Some words.</p>")

    def _links(self):
        # The same page in three spellings.
        hosts = ("bücher.invalid", "BÜCHER.invalid", "xn--bcher-kva.invalid")
        hosts = hosts if "://" in self.path else [self.headers["Host"]]
        self._send("".join(f'<a href="http://{host}/größe">Size</a>' for host in hosts).encode())

    def _month(self, number):
        self._send(b'<p>No events.</p><a href="/month/%d">Next</a>' % (int(number) + 1))

    def _endless(self):
        self._send(b"")
        # Far past the limit, but bounded in case the limit fails.
        for _ in range(1024):
            self.wfile.write(b"x" * MIB)

    def _drip(self, part):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + (b"\r\n" if part == "body" else b"X-Slow: "))
        for _ in range(2000):
            self.wfile.write(b"x")
            time.sleep(0.1)

    def _compressed(self):
        self._send(gzip_of_blanks(4096), "Content-Encoding: gzip")

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def serving(host="127.0.0.1"):
    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        asked = []

    with Server((host, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        server.url = f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}"
        try:
            yield server
        finally:
            server.shutdown()


def outcomes(project):
    fleet = SimpleNamespace(name="pages", settings=project.environment)
    return {urlsplit(one["url"]).path: one["failure"] for one in crawls.letters(fleet)}


def test_a_body_past_the_limit_is_a_dead_letter_and_costs_little_memory(project):
    with serving() as web:
        paths = ("endless", "compressed", "page")
        worker = project.start("pages", url=",".join(f"{web.url}/{path}" for path in paths))
        process, sizes = psutil.Process(worker.pid), []

        def has_ended():
            with contextlib.suppress(psutil.Error):
                sizes.append(process.memory_info().rss)
            return not worker.running

        wait_for(has_ended, 120)
    assert worker.wait() == 0 and max(sizes) < 700 * MIB
    assert outcomes(project) == {"/endless": "too_large", "/compressed": "too_large"}
    assert [record["title"] for record in project.records("pages")] == ["Here"]
    assert web.asked.count("/endless") == web.asked.count("/compressed") == 1


def test_a_dripping_answer_times_out_although_it_never_falls_silent(project):
    with serving() as web:
        settings = {"DOWNLOAD_TIMEOUT": 1, "ROBOTSTXT_OBEY": False}
        worker = project.start("pages", settings, url=f"{web.url}/drip/body,{web.url}/drip/head")
        assert worker.wait() == 1  # Every job died.
    assert outcomes(project) == {"/drip/body": "timeout", "/drip/head": "timeout"}


def test_an_endless_calendar_ends_at_the_depth_limit(project):
    with serving() as web:
        worker = project.crawl("pages", url=f"{web.url}/month/0", follow=1)
    assert len(project.records("pages")) == DEPTH_LIMIT + 1 == 101
    assert worker.log.count("raise DEPTH_LIMIT") == 1


def test_an_international_host_is_one_host_however_it_is_spelt(project):
    with serving() as proxy:
        project.environment["http_proxy"] = proxy.url
        project.crawl("pages", url="http://Bücher.invalid/links", follow=1)
    paths = ("robots.txt", "links", "gr%C3%B6%C3%9Fe")
    assert proxy.asked == [f"http://xn--bcher-kva.invalid/{path}" for path in paths]
    assert len(project.records("pages")) == 2


def test_an_ipv6_host_is_seeded_and_followed(project, redis_server):
    with contextlib.ExitStack() as stack:
        try:
            web = stack.enter_context(serving("::1"))
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")
        del project.environment["http_proxy"]
        redis_server.client().lpush("pages:start_urls", f"{web.url}/links")
        project.crawl("pages", follow=1)
    assert web.asked == ["/robots.txt", "/links", "/gr%C3%B6%C3%9Fe"]
    assert {one["url"] for one in project.records("pages")} == {web.url + p for p in web.asked[1:]}
