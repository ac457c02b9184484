"""Hands requests straight to the download handler, each case with a server of its own.

An item for each case tells what the server was sent, and what the handler made of its answers.
"""

import asyncio
import hashlib
import random
import re
import ssl
from dataclasses import dataclass, field

import scrapy
from scrapy import signals
from scrapy.core.downloader.handlers.http11 import TunnelError
from scrapy.exceptions import StopDownload

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
FINE = OK + HELLO
LARGE = random.Random(1).randbytes(3_000_000)
#: As an answer: close the connection. After an answer's bytes: then close it.
CLOSE = b"<close>"


def sized(body):
    return OK + b"Content-Length: %d\r\n\r\n" % len(body) + body


def chunks(body, size):
    pieces = (body[at : at + size] for at in range(0, len(body), size))
    return CHUNKED + b"".join(b"%X\r\n%b\r\n" % (len(one), one) for one in pieces) + b"0\r\n\r\n"


ANSWERS = {
    "plain": FINE,
    "empty": sized(b""),
    "html": OK + b"Content-Type: text/html; charset=latin-1\r\n" + HELLO,
    "length twice": OK + b"Content-Length: 5\r\n" + HELLO,
    "length as a list": OK + b"Content-Length: 5, 5\r\n\r\nhello",
    "length with zeros": OK + b"Content-Length:005 \r\n\r\nhello",
    "two lengths": OK + b"Content-Length: 4\r\n" + HELLO,
    "negative length": OK + b"Content-Length: -5\r\n\r\nhello",
    "length in words": OK + b"Content-Length: five\r\n\r\nhello",
    "length and chunks": OK + b"Content-Length: 3\r\n" + chunks(b"hello", 2)[len(OK) :],
    "longer than stated": FINE + b"<!-- footer -->",
    "shorter than stated": FINE[:-2] + CLOSE,
    "no length": OK + b"\r\nhello" + CLOSE,
    "no length or body": OK + b"\r\n" + CLOSE,
    "no colon": OK + b"stray words\r\nX-After: 1\r\n" + HELLO,
    "folded": OK + b"X-Long: one\r\n two\r\n\tthree\r\n" + HELLO,
    "repeated": OK + b"set-cookie: a=1\r\nX-Empty:\r\nSET-COOKIE: b=2\r\n" + HELLO,
    "odd bytes": OK + b"X-Name: caf\xe9 \x00\x01\x7f\r\nX-Return: a\rb\r\n" + HELLO,
    "of the connection": OK + b"Connection: keep-alive\r\nKeep-Alive: 5\r\nUpgrade: h2\r\n" + HELLO,
    "line feeds": FINE.replace(b"\r", b""),
    "no reason": b"HTTP/1.1 200\r\n" + HELLO,
    "odd reason": b"HTTP/1.1 404 Non trouv\xe9 \x00\r\n" + HELLO,
    "status 999": b"HTTP/1.1 999 Denied\r\n" + HELLO,
    "status 1000": b"HTTP/1.1 1000 What\r\n" + HELLO,
    "status in words": b"HTTP/1.1 OK\r\n" + HELLO,
    "version 1.0": b"HTTP/1.0 200 OK\r\n" + HELLO + CLOSE,
    "version 2.0": b"HTTP/2.0 200 OK\r\n" + HELLO,
    "not http": b"SSH-2.0-OpenSSH\r\n",
    "interim": b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 103 Hint\r\nLink: </a>\r\n\r\n" + FINE,
    "204 with a body": b"HTTP/1.1 204 No Content\r\n" + HELLO,
    "304 with a body": b"HTTP/1.1 304 Same\r\nEtag: x\r\n" + HELLO,
    "304 with chunks": b"HTTP/1.1 304 Same\r\n" + chunks(b"hello", 2)[len(OK) :],
    "205 with a body": b"HTTP/1.1 205 Reset\r\n" + HELLO,
    "no answer": CLOSE,
    "half a head": OK + b"X-Half: 1" + CLOSE,
    "chunks": chunks(b"hello, \r\n0\r\n\r\n world", 11),
    "no chunks": chunks(b"", 1),
    "chunk extras": CHUNKED + b"05;a=b\r\nhello\r\n0;c\r\nX-Trailer: 1\r\n\r\n",
    "bad chunk size": CHUNKED + b"5\r\nhello\r\nzz\r\nmore\r\n0\r\n\r\n",
    "overlong chunk": CHUNKED + b"3\r\nhello",
    "half a chunk": CHUNKED + b"5\r\nhel" + CLOSE,
    "no last chunk": CHUNKED + b"5\r\nhello\r\n" + CLOSE,
    "no end of trailer": CHUNKED + b"5\r\nhello\r\n0\r\n" + CLOSE,
}
#: Scrapy's default handler refuses these. Browsers read them.
BEYOND_SCRAPY = {
    "long header": OK + b"X-Policy: " + b"a" * 100_000 + b"\r\n" + HELLO,
    "space in a name": OK + b"X Odd : 1\r\n" + HELLO,
    "blank line first": b"\r\n" + FINE,
    "padded chunk size": CHUNKED + b"5  \r\nhello\r\n0\r\n\r\n",
    "identity": OK + b"Transfer-Encoding: identity\r\n" + HELLO,
}


@dataclass
class Case:
    """``options`` are each request's. ``answers`` go in turn to whichever connection asks."""

    answers: list[bytes] = field(default_factory=lambda: [FINE])
    options: dict = field(default_factory=dict)
    url: str = "http://PLACE/"
    times: int = 1
    drips: bool = False
    tls: bool = False
    is_timed: bool = False


def cases():
    for name, answer in ANSWERS.items():
        yield name, Case([answer])
        yield f"{name}, byte by byte", Case([answer], drips=True)
        yield f"{name}, loss allowed", Case([answer], {"meta": {"download_fail_on_dataloss": 0}})
    for name, answer in BEYOND_SCRAPY.items():
        yield f"beyond Scrapy: {name}", Case([answer])
    for method in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"):
        answer = FINE[:-5] if method == "HEAD" else FINE
        for body in (b"", b"\xff\x00", LARGE[:300_000]):
            options = {"method": method, "body": body}
            yield f"{method} of {len(body)}", Case([answer] * 2, options, times=2)
            yield f"{method} of {len(body)}, stale", Case([answer, CLOSE, answer], options, times=2)
    yield "stale twice", Case([FINE, CLOSE, CLOSE, FINE], times=2)
    yield "half a head on a kept connection", Case([FINE, OK + CLOSE, FINE], times=2)
    yield "told to close", Case([OK + b"Connection: close\r\n" + HELLO, FINE], times=2)
    yield "kept after chunks", Case([ANSWERS["chunk extras"], FINE], times=2)
    yield "many headers", Case([OK + b"".join(b"X-%d: 1\r\n" % n for n in range(2000)) + HELLO])
    yield from _sizes()
    yield from _requests()


def _sizes():
    large = {"sized": sized(LARGE), "chunks": chunks(LARGE, 4001), "open": OK + b"\r\n" + LARGE}
    for name, answer in large.items():
        for tls in (False, True):
            url = "https://PLACE/" if tls else "http://PLACE/"
            yield f"large, {name}, {url}", Case([answer + CLOSE], url=url, tls=tls)
        yield f"too large, {name}", Case([answer], {"meta": {"download_maxsize": 1000}})
        meta = {"download_maxsize": 1000, "stop": "headers"}
        yield f"stopped at the headers, {name}", Case([answer], {"meta": meta})
    yield "as large as allowed", Case(options={"meta": {"download_maxsize": 5}})
    small = {"method": "HEAD", "meta": {"download_maxsize": 1}}
    yield "HEAD of too large a body", Case([FINE[:-5]], small)
    yield "HEAD without a length", Case([OK + b"\r\n"], small)
    yield "stopped at the first bytes", Case([FINE[:-4]], {"meta": {"stop": "bytes"}})
    for name, answer in (("silence", b""), ("a stalled body", FINE[:-1])):
        yield name, Case([answer], {"meta": {"download_timeout": 1}}, is_timed=True)


def _requests():
    for name, headers in {
        "latin-1": {"X-Name": b"caf\xe9"},
        "utf-8": {"X-Name": "café"},
        "several values": {"X-Name": ["a", "b"], "X-None": None, "X-Empty": ""},
        "cases": {"etag": "1", "dnt": "1", "x_under": "1", "x-b3id": "1"},
        "line breaks": {"X-Name": "a\r\nX-Other: b"},
        "host": {"Host": "example.test", "Accept": "*/*"},
        "expect": {"Expect": "100-continue"},
    }.items():
        yield f"headers: {name}", Case(options={"headers": headers, "method": "POST", "body": "a"})
    for path in ("", "?a", "/a?", "/a#b", "/a;b?c=d;e", "/%7e%2f/../é?q=[a b]|%", "/a//b"):
        yield f"path {path}", Case(url=f"http://PLACE{path}")
    yield "bound", Case([FINE] * 2, {"meta": {"bindaddress": ("127.0.0.9", 0)}}, times=2)
    yield "bound by name", Case(options={"meta": {"bindaddress": "127.0.0.8"}})
    yield "TLS to a plain port", Case([b"HTTP/1.1 400 No\r\n\r\n" + CLOSE], url="https://PLACE/")
    yield "kept with TLS", Case([FINE] * 2, url="https://PLACE/", times=2, tls=True)
    by_proxy = {"meta": {"proxy": "http://PLACE"}, "headers": {"Proxy-Authorization": "Basic eA=="}}
    yield "by a proxy", Case(options=by_proxy, url="http://PLACE/a?b#c")
    for name, answer in (("refused", b"HTTP/1.1 407 Who\r\n\r\n"), ("garbled", b"what\r\n\r\n")):
        yield f"tunnel {name}", Case([answer], by_proxy, "https://PLACE/")
    yield "old TLS server", Case(url="https://PLACE/")


class Server:
    def __init__(self, case):
        self.answers, self.drips = list(case.answers), case.drips
        self.is_secure = case.url.startswith("https") and not case.tls
        self.writers, self.seen = [], []

    async def serve(self, reader, writer):
        self.writers.append(writer)
        origin = f"connection {len(self.writers)} from {writer.get_extra_info('peername')[0]}"
        try:
            while request := await self.read(reader):
                self.seen.append([origin, request])
                answer = self.answers.pop(0)
                data = answer.removesuffix(CLOSE)
                for piece in [data[n : n + 1] for n in range(len(data))] if self.drips else [data]:
                    if not writer.is_closing():
                        writer.write(piece)
                        await asyncio.sleep(0.001)
                if answer.endswith(CLOSE):
                    break
        except (OSError, asyncio.IncompleteReadError):
            pass
        finally:
            writer.close()

    async def read(self, reader):
        if self.is_secure:
            # A TLS greeting or a CONNECT, whose other bytes are each library's own.
            if not (data := await reader.read(10_000)):
                return None
            return re.findall(r"^CONNECT .*|^Host.*|^Proxy.*", data.decode("latin-1"), re.M) or "?"
        head = await reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"Content-Length: (\d+)", head)
        return head.decode("latin-1") + show(
            await reader.readexactly(int(length[1]) if length else 0)
        )


class OldTlsServer(Server):
    """Begins a handshake without RFC 5746's extension, and notes whether the client goes on."""

    certificate = b""

    async def serve(self, reader, writer):
        def counted(data, width=3):
            return len(data).to_bytes(width, "big") + data

        await reader.readexactly(int.from_bytes((await reader.readexactly(5))[3:], "big"))
        # TLS 1.2, no session, TLS_RSA_WITH_AES_128_CBC_SHA, no compression.
        hello = b"\x02" + counted(b"\x03\x03" + bytes(32) + b"\x00\x00\x2f\x00")
        chain = b"\x0b" + counted(counted(counted(self.certificate)))
        writer.write(b"\x16\x03\x03" + counted(hello + chain + b"\x0e" + counted(b""), 2))
        self.seen.append("went on" if (await reader.read(10_000))[:1] == b"\x16" else "gave up")
        writer.close()


def show(body):
    return body.decode("latin-1") if len(body) < 100 else hashlib.sha1(body).hexdigest()


class Exchanges(scrapy.Spider):
    name = "exchanges"

    async def start(self):
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.settings["PEM_FILE"])
        OldTlsServer.certificate = bytes.fromhex(self.settings["CERTIFICATE"])
        self.crawler.signals.connect(self.headers_came, signals.headers_received)
        self.crawler.signals.connect(self.bytes_came, signals.bytes_received)
        some = asyncio.Semaphore(30)
        # Those that are to time out run apart, or a busy loop could use up their time.
        for is_timed in (False, True):
            chosen = [(name, case) for name, case in cases() if case.is_timed == is_timed]
            for item in await asyncio.gather(*(self.play(some, *pair) for pair in chosen)):
                yield item

    def headers_came(self, request, body_length):
        request.meta["stated"] = body_length
        if request.meta.get("stop") == "headers":
            raise StopDownload(fail=False)

    def bytes_came(self, request):
        if request.meta.get("stop") == "bytes":
            raise StopDownload(fail=False)

    async def play(self, some, name, case):
        server = (OldTlsServer if name == "old TLS server" else Server)(case)
        async with some:
            tls = self.tls if case.tls else None
            port = await asyncio.start_server(server.serve, "127.0.0.1", 0, ssl=tls)
            place = f"127.0.0.1:{port.sockets[0].getsockname()[1]}"
            got = [await self.download(case, place) for _ in range(case.times)]
            port.close()
        for writer in server.writers:
            writer.close()
        return {"case": name, "story": repr({"got": got, "seen": server.seen}).replace(place, "X")}

    async def download(self, case, place):
        request = scrapy.Request(case.url.replace("PLACE", place), **case.options)
        request.meta.setdefault("download_timeout", 60)
        if "proxy" in request.meta:
            request.meta["proxy"] = f"http://{place}"
        try:
            response = await self.crawler.engine.downloader.handlers.download_request_async(request)
        except TunnelError:
            return "TunnelError"
        except Exception as error:
            return type(error).__name__
        got = {name: getattr(response, name) for name in ("url", "status", "protocol", "flags")}
        got |= {"class": type(response).__name__, "headers": sorted(response.headers.items())}
        got |= {"body": show(response.body), "stated": request.meta["stated"]}
        if "stop" not in request.meta:
            got["address"] = response.ip_address
        if case.tls:
            got["issuer"] = response.certificate.getIssuer().organizationName
        return got
