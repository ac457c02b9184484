"""Our HTTP handler against Scrapy's default."""

import ssl
import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest
import trustme

from tests.download.helpers import ask_for, raw_server
from tests.projects import project_file
from tests.support.fleet import Fleet
from tests.support.servers import LOOPBACK
from tests.support.site import Answer


def test_headers_may_be_many_and_in_any_encoding(fleet, site):
    site.script("/latin", Answer(body="<p>x</p>", headers={"X-Name": "café"}))
    site.script("/many", Answer(body="<p>x</p>", headers={f"X-{n}": "1" for n in range(200)}))
    with raw_server(b"HTTP/1.0 200 OK\r\n\r\nfine") as (url, heads):
        latin = {"url": f"{url}/", "headers": {"X-Name": "café".encode("latin-1")}}
        ask_for(fleet, latin, {"url": site.url("/latin")}, {"url": site.url("/many")})
        fleet.crawl()
    names = {item["url"]: item["name"] for item in fleet.items()}
    assert names == {site.url("/latin"): "café", site.url("/many"): "", f"{url}/": ""}
    assert b"X-Name: caf\xe9\r\n" in heads[0]


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    """Gives, for a project's settings, what happened in each case of the spider ``exchanges``."""
    folder = tmp_path_factory.mktemp("exchanges")
    # RSA, for the old server's key exchange.
    leaf = trustme.CA().issue_cert(LOOPBACK, key_type=trustme.KeyType.RSA)
    leaf.private_key_and_cert_chain_pem.write_to_path(folder / "leaf.pem")
    der = ssl.PEM_cert_to_DER_cert(leaf.cert_chain_pems[0].bytes().decode())
    files = {"PEM_FILE": str(folder / "leaf.pem"), "CERTIFICATE": der.hex()}

    def run(**settings):
        with Fleet(tmp_path_factory.mktemp("fleet"), **files, **settings) as fleet:
            fleet.write_spider(project_file("download/exchanges"))
            fleet.crawl()
            return {item["case"]: item["story"] for item in fleet.items()}

    return run


@pytest.fixture(scope="module")
def scrapys(stories):
    return stories(ADDONS={})


@pytest.mark.xdist_group("exchanges")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"FLEET_PUBLIC_ONLY": True, "FLEET_ALLOW_NETWORKS": "127.0.0.0/8"},
        {"TWISTED_REACTOR_ENABLED": False},
    ],
    ids=["plain", "public only", "no reactor"],
)
def test_our_handler_sends_and_reads_what_scrapys_default_does(stories, scrapys, settings):
    ours = stories(**settings)
    assert ours.keys() == scrapys.keys()
    beyond = {case for case in ours if case.startswith("beyond Scrapy")}
    differences = [
        f"{case}\n  Scrapy's: {scrapys[case][:900]}\n      ours: {ours[case][:900]}"
        for case in sorted(ours.keys() - beyond)
        if ours[case] != scrapys[case]
    ]
    assert not differences, "\n".join(differences)
    for case in (*beyond, "length twice", "length and chunks", "no colon", "longer than stated"):
        assert "'body': 'hello'" in ours[case], case
        assert ours[case].count("GET / HTTP/1.1") == 1, case
    assert not [case for case in beyond if "'body'" in scrapys[case]]
    assert "'status': 204" in ours["204 with a body"]
    assert "ResponseDataLossError" in ours["bad chunk size, byte by byte"]
    assert ours["POST of 2, stale"].count("POST / HTTP/1.1") == 2
    assert "went on" in ours["old TLS server"]


def test_a_late_body_or_an_unasked_answer_is_not_taken_for_the_next_page(fleet):
    page = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
    stray = b"HTTP/1.1 410 Gone\r\nContent-Length: 0\r\n\r\n"
    answers = {
        b"/same": b"HTTP/1.1 304 Same\r\nContent-Length: %d\r\n\r\n" % len(stray),
        b"/more": page + stray,
    }

    class Handler(StreamRequestHandler):
        def handle(self):
            last = None
            while head := b"".join(iter(lambda: self.rfile.readline().lstrip(), b"")):
                # The 304's body, which was slow to come.
                self.wfile.write(stray if last == b"/same" else b"")
                self.wfile.write(answers.get(last := head.split()[1], page))

    with ThreadingTCPServer((LOOPBACK, 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://{LOOPBACK}:{server.server_address[1]}"
        paths = ("/same", "/next?1", "/more", "/next?2")
        ask_for(fleet, *({"url": url + path} for path in paths), CONCURRENT_REQUESTS=1)
        fleet.crawl(HTTPERROR_ALLOW_ALL=True)
        server.shutdown()
    assert {item["url"]: item["status"] for item in fleet.items()} == {
        url + path: 304 if path == "/same" else 200 for path in paths
    }


def test_without_a_reactor_downloads_are_still_guarded(fleet, site):
    ask_for(fleet, {"url": site.start_url}, FLEET_PUBLIC_ONLY=True, TWISTED_REACTOR_ENABLED=False)
    fleet.start_worker().wait()
    assert [letter["failure"] for letter in fleet.dead_letters()] == ["unsafe_target"]
    assert not site.requests
