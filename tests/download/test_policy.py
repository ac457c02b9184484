"""The pure decisions: routes, shells and addresses."""

from collections import Counter
from ipaddress import ip_network

import pytest
from scrapy.settings import Settings

from crawler.config.downloads import FetchConfig
from crawler.errors import ConfigError
from crawler.policy import rendering, routes
from crawler.policy.addresses import is_allowed
from crawler.sessions.sealing import Sealer, Unreadable

POLICY = """
[[routes]]
name = "berlin"
url = "http://me:${PROXY_PASSWORD}@de.example:3128"
country = "DE"
region = "BE"
city = "Berlin"
asn = "AS3320"
markets = ["dach"]

[[routes]]
name = "munich"
url = "de2.example:3128"
country = "DE"
tier = "residential"
cost = 3

[[routes]]
name = "here"
url = "direct"
country = "GB"

[[rules]]
hosts = ["*.intranet.example"]
direct = true

[[rules]]
spiders = "prices"
tags = {tier = "Residential"}

[[rules]]
hosts = ["telekom.example"]
tags = {asn = 3320}
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("PROXY_PASSWORD", "p@ss:w/rd%41\n")

    def read(given, name=None):
        if name:
            (tmp_path / name).write_bytes(given if isinstance(given, bytes) else given.encode())
            given = tmp_path / name
        return FetchConfig.read(Settings({"FLEET_PROXIES": given})).policy

    return read


@pytest.mark.parametrize(
    ("host", "spider", "market", "names"),
    [
        ("a.example", "news", "", ["berlin", "munich", "here"]),
        ("a.example", "news", "de", ["berlin", "munich"]),
        ("a.example", "news", "de-be-berlin", ["berlin"]),
        ("a.example", "news", "dach", ["berlin"]),
        ("a.example", "news", "gb", ["here"]),
        ("a.example", "news", "fr", []),
        ("a.example", "prices", "", ["munich"]),
        ("a.example", "prices", "gb", []),
        ("wiki.intranet.example", "prices", "", ["direct"]),
        ("wiki.intranet.example", "news", "de", ["berlin", "munich"]),
        ("notintranet.example", "news", "", ["berlin", "munich", "here"]),
        ("telekom.example", "news", "", ["berlin"]),
    ],
)
def test_the_first_rule_that_applies_and_the_market_give_the_routes(
    read, host, spider, market, names
):
    assert list(read(POLICY, "p.toml").choices(host, spider, market).by_name) == names


@pytest.mark.parametrize(
    "saved",
    [
        POLICY.replace("\n", "\r\n").encode("utf-8-sig"),
        POLICY.encode("utf-16"),
        POLICY.replace("country", "Country").encode(),
    ],
)
def test_a_policy_reads_the_same_however_it_was_saved(read, saved):
    berlin = read(saved, "policy.conf").routes[0]
    assert (berlin.address, berlin.password) == ("http://de.example:3128", "p@ss:w/rd%41")
    assert "de" in berlin.markets and "p@ss" not in repr(berlin)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("http://me:p%40ss@a.example:1, b.example:2", None),
        ('["me:p@ss@A.example:1/", {"url": "b.example:2"}]', None),
        (["a.example:1:me:p@ss", "http://b.example:2"], None),
        ("# bought in May\r\n\r\na.example:1:me:p@ss  # fast\r\nb.example:2\r\n", "list.txt"),
    ],
)
def test_a_list_of_proxies_in_any_usual_form(read, given, name):
    found = [(one.name, one.username, one.password) for one in read(given, name).routes]
    assert found == [("a.example:1", "me", "p@ss"), ("b.example:2", "", "")]


def test_a_comma_in_a_password_does_not_end_its_url(read):
    first, _ = read("http://me:12,34@a.example:1,http://me:x@b.example:2").routes
    assert first.password == "12,34"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("a.example:99999:me:hunter2/x", "port"),
        ("socks5://me:hunter2@a.example:1", "route 1 is a socks5 proxy"),
        ("http://me:hunter2@a.example:99999", "port"),
        ("http://me:hunter2@a..example:1", "host with an empty"),
        ("http://a.example:1,http://me:hunter2@", "route 2 is not a proxy's URL"),
        ("http://me:${NOT_SET_ANYWHERE}@a.example:1", "variable NOT_SET_ANYWHERE"),
        ("missing.toml", "No such file"),
        ('{"routes": ["me:hunter2@a:1",]}', "line 1"),
        ({"routes": []}, "lists no route"),
        ({"routes": {"url": "a:1"}}, r"\[\[routes\]\]"),
        ([{"url": "a:1", "contry": "DE"}], "Did you mean 'country'"),
        ([{"url": "a:1", "cost": "cheap"}], "cost must be a number"),
        ([{"url": "a:1", "name": "x"}, {"url": "b:1", "name": "x"}], "two routes"),
        ({"routes": ["a:1"], "rules": [{"routes": ["http://me:hunter2@a:1"]}]}, "names a URL"),
        ({"routes": ["a:1"], "rules": [{"tags": {"country": "FR"}}]}, "none of its routes"),
        ({"routes": ["a:1"], "rules": [{"hosts": []}]}, "empty hosts"),
        ({"routes": ["a:1"], "rules": [{"direct": True, "markets": "de"}]}, "direct and markets"),
    ],
)
def test_a_wrong_policy_is_refused_without_showing_a_password(read, given, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        read(given)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.json", " \n", "lists no route"),
        ("p.json", '```json\n["a:1"]\n```', "Line 1 has a Markdown fence"),
        ("p.json", '[\n  // cheap\n  "a:1"]', "Line 2 has a comment"),
        ("p.json", '["a:1",\n]', "Line 1 has a comma"),
        ("p.toml", '[[routes]]\nurl =\xa0"a:1"', "Line 2 has a no-break space"),
        ("p.toml", "[[routes]]\nurl = \u201ca:1\u201d", "Line 2 has a curly quote"),
    ],
)
def test_what_pasting_did_to_a_policy_file_is_named(read, name, text, message):
    with pytest.raises(ConfigError, match=message):
        read(text, name)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FLEET_FETCH_MODE", "chrome"),
        ("FLEET_FETCH_HOSTS", {"a.example": "chrome"}),
        ("FLEET_SECRET_KEY", "short"),
        ("FLEET_ALLOW_NETWORKS", "intranet"),
        ("FLEET_BROWSER_BLOCK", "images,adverts"),
    ],
)
def test_a_wrong_setting_is_named(name, value):
    with pytest.raises(ConfigError, match=name):
        FetchConfig.read(Settings({name: value}))


def test_jobs_spread_over_the_cheapest_routes_and_move_only_when_theirs_fails(read):
    policy = read(["a:1", "b:1", "c:1", {"url": "dear:1", "cost": 1}])
    choices, keys = policy.choices("host", "spider"), [b"%d" % n for n in range(900)]

    def picks(*quarantined):
        return [getattr(routes.choose(choices, key, quarantined), "name", None) for key in keys]

    assert set(picks()) == {"a:1", "b:1", "c:1"} and min(Counter(picks()).values()) > 250
    moved = {(old, new) for old, new in zip(picks(), picks("a:1"), strict=True) if old != new}
    assert moved == {("a:1", "b:1"), ("a:1", "c:1")}
    assert set(picks("a:1", "b:1", "c:1")) == {"dear:1"}
    assert set(picks(*choices.by_name)) == {None}


@pytest.mark.parametrize(
    ("rule", "failure", "quarantined", "expected"),
    [
        ({}, "timeout", [], "b:1"),
        ({}, "timeout", ["b:1"], "a:1"),
        ({}, "throttled", [], "a:1"),
        ({}, "forbidden", [], "a:1"),
        ({}, "challenge", [], "a:1"),
        ({"sticky": True}, "timeout", [], "a:1"),
        ({"sticky": True}, "timeout", ["a:1"], "b:1"),
        ({"change_on_retry": False}, "timeout", [], "a:1"),
        ({"change_on_retry": False}, "timeout", ["a:1"], None),
    ],
)
def test_the_route_of_a_retry(read, rule, failure, quarantined, expected):
    choices = read({"routes": ["a:1", "b:1"], "rules": [rule]}).choices("host", "spider")
    route = routes.choose(choices, b"job", quarantined, "a:1", failure)
    assert (route and route.name) == expected


SCRIPT = "<script src='/app.js'></script>"
ARTICLE = "<p>" + "A sentence of an article. " * 20 + "</p>"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"<div id='root'></div>{SCRIPT}", True),
        (f"<nav><a href='/'>Home</a></nav><div id=app>\n</div>{SCRIPT}", True),
        (f"<h1>Shop</h1><div id='__next'><div class='spinner'></div></div>{SCRIPT}", True),
        (f"<h1>Shop</h1><app-root>Loading...</app-root>{SCRIPT}", True),
        (f"<a href='/'><img src=logo></a><p>Loading…</p>{SCRIPT}", True),
        (f"<h1>Shop</h1><noscript>Please enable JavaScript.</noscript>{SCRIPT}", True),
        (f"<div></div><SCRIPT>var state = '{ARTICLE}'</SCRIPT><!-- {ARTICLE} -->", True),
        ("<h1>Quotes</h1><script>document.write('<div>' + quote)</script>", True),
        ("<div id='root'></div>", False),
        ("<div id='root'></div><script type='application/ld+json'>{}</script>", False),
        (f"<h1>Opening hours</h1><p>9 to 5</p>{SCRIPT}", False),
        (f"<main><div></div><p>Sold out</p></main>{SCRIPT}", False),
        (f"<div id='root'><p>Sold out</p></div>{SCRIPT}", False),
        (f"<div id='root'><img src='photo.jpg'></div>{SCRIPT}", False),
        (f"<a href='/big.jpg'><img src='small.jpg'></a>{SCRIPT}", False),
        (f"{ARTICLE}<div id='app'></div><noscript>Enable JavaScript</noscript>{SCRIPT}", False),
    ],
)
def test_what_is_a_shell(body, expected):
    page = f"<html><head><title>A long enough title</title></head><body>{body}</body></html>"
    assert rendering.is_shell(page.encode()) is expected


def test_a_pattern_is_learnt_from_a_streak_and_unlearnt_by_one_plain_page():
    paths = ("/shop/12/reviews/7", "/shop/99/tea", "/about", "/news/story")
    patterns = ["/shop/*/*", "/shop/*/*", "/*", "/news/*"]
    assert [rendering.path_pattern(path) for path in paths] == patterns
    known = rendering.Experience()
    assert [known.note(True) for _ in range(9)] == [False] * 7 + [True, False]
    assert sum(map(known.skips_http, range(100))) == 95
    assert known.note(False) and not known.skips_http(1)
    assert [known.note(True) for _ in range(50)].index(True) == 49


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1"),
        *("100.64.0.1", "192.0.0.100", "224.0.0.1", "255.255.255.255", "::1", "::", "fe80::1%eth0"),
        *("fc00::1", "ff02::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "::10.0.0.1"),
    ],
)
def test_an_address_that_is_not_public_is_refused(address):
    assert not is_allowed(address)


def test_public_addresses_and_listed_networks_are_allowed():
    assert all(map(is_allowed, ["8.8.8.8", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8"]))
    allowed = [ip_network("10.1.0.0/16")]
    assert is_allowed("10.1.2.3", allowed) and not is_allowed("10.2.0.1", allowed)


def test_state_of_a_newer_format_is_refused():
    with pytest.raises(Unreadable, match="newer scrapy-fleet"):
        Sealer().open(b"\x02" + Sealer().seal({})[1:])
