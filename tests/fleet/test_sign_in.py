"""A site that ends its session: the spider signs in again, or the lost pages are dead letters."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qs

import pytest

from tests.projects import project_file
from tests.support import crawls
from tests.support.wait import wait_for

PRODUCTS = 20


class Shop(ThreadingHTTPServer):
    """Its session ends after ``lasts`` products. It takes the password ``most_sign_ins`` times."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Visitor)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.products = {f"{self.url}/p/{number}" for number in range(PRODUCTS)}
        self.lasts, self.most_sign_ins, self.sign_ins = 7, 100, 0
        self.answers_401 = False
        #: By session, how many products it may still see.
        self.left = {}
        self.tokens, self.lock = count(), threading.Lock()
        #: A second sign-in waits for this.
        self.may_sign_in_again = threading.Event()
        self.may_sign_in_again.set()

    def answer(self, method, path, session, form):
        is_in = self.left.get(session, 0) > 0
        if path == "/robots.txt":
            return 200, {}, "User-agent: *\nDisallow: /login"
        if self.answers_401 and not is_in and path.startswith("/p/"):
            return 401, {}, ""
        if path == "/login" and is_in:
            return 302, {"Location": "/account"}, ""
        if method == "POST" and form["token"] == [session] and self.sign_ins <= self.most_sign_ins:
            self.left[session] = self.lasts
            return 302, {"Location": "/account"}, ""
        if path == "/login":
            # Each view of the form begins a session, so one from another job would spoil a sign-in.
            token = f"t{next(self.tokens)}"
            page = f"<title>Sign in</title><input name=token value={token}><input type=password>"
            return 200, {"Set-Cookie": f"session={token}"}, page
        if not is_in:
            return 302, {"Location": "/login"}, ""
        if path == "/list":
            return 200, {}, "".join(f'<a href="{url}">see</a>' for url in sorted(self.products))
        self.left[session] -= path.startswith("/p/")
        return 200, {}, "<b>9.99</b>" if path.startswith("/p/") else "<b>Welcome</b>"

    def handle_error(self, request, client_address):
        """A killed worker leaves in mid-answer."""


class Visitor(BaseHTTPRequestHandler):
    def do_GET(self):
        shop, session = self.server, self.headers.get("Cookie", "").partition("=")[2]
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        shop.sign_ins += self.command == "POST"
        if self.command == "POST" and shop.sign_ins > 1:
            shop.may_sign_in_again.wait(60)
        with shop.lock:
            status, headers, body = shop.answer(self.command, self.path, session, form)
        self.send_response_only(status)
        for name, value in {
            "Content-Type": "text/html",
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET


@pytest.fixture
def shop(fleet):
    with Shop() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        fleet.write_spider(project_file("fleet/member"), SHOP=server.url)
        yield server
        server.may_sign_in_again.set()
        server.shutdown()


@pytest.mark.parametrize("spider", ["member", "local"])
def test_pages_that_an_expired_login_hides_are_dead_letters(fleet, shop, spider):
    fleet.name = spider
    fleet.crawl()
    letters = crawls.letters(fleet)
    assert len(fleet.stored_urls()) == 7
    assert {letter["url"] for letter in letters} == shop.products - fleet.stored_urls()
    assert {letter["failure"] for letter in letters} == {"login_page"}
    assert crawls.status(fleet)["skips"] == {}


@pytest.mark.parametrize("session", [{}, {"session_key": "ann"}], ids=["default jar", "named"])
def test_the_fleet_signs_in_once_for_each_session_that_ends(fleet, shop, session):
    fleet.name = "persistent"
    workers = crawls.start_workers(fleet, 2, SESSION=session)
    assert [worker.wait() for worker in workers] == [0, 0]
    assert sorted(item["url"] for item in fleet.items()) == sorted(shop.products)
    assert shop.sign_ins == 3
    assert (crawls.letters(fleet), crawls.status(fleet)["skips"]) == ([], {})


@pytest.mark.parametrize("sign", ["robots.txt refuses the form", "401"])
def test_other_signs_of_an_ended_session_cause_a_sign_in(fleet, shop, sign):
    fleet.name, shop.lasts, shop.answers_401 = "wary", 12, sign == "401"
    fleet.crawl(ROBOTSTXT_OBEY=True, SESSION={"dont_obey_robotstxt": True})
    assert (fleet.stored_urls(), shop.sign_ins) == (shop.products, 2)


def test_a_sign_in_goes_on_after_its_worker_is_killed(fleet, shop):
    fleet.name, shop.lasts = "by_the_door", 12
    fleet.settings["FLEET_FAILURES"] = {"login_page": "dead"}
    shop.may_sign_in_again.clear()
    first = fleet.start_worker(FLEET_LEASE_SECONDS=2)
    wait_for(lambda: shop.sign_ins == 2, 60, "the second sign-in")
    first.kill()
    shop.may_sign_in_again.set()
    fleet.crawl(FLEET_LEASE_SECONDS=2)
    assert fleet.stored_urls() == shop.products
    assert not crawls.letters(fleet)


def test_a_password_that_is_refused_is_tried_three_times(fleet, shop):
    fleet.name, shop.most_sign_ins = "persistent", 1
    fleet.crawl()
    dead = {letter["url"] for letter in crawls.letters(fleet) if letter["failure"] == "login_page"}
    assert dead - {f"{shop.url}/login"} == shop.products - fleet.stored_urls()
    assert (len(fleet.stored_urls()), shop.sign_ins) == (7, 1 + 3)
