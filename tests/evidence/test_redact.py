from dataclasses import dataclass
from datetime import date

import pytest
import scrapy

from crawler.evidence.redact import MARK, EvidenceRedactor


def shown(data):
    return data.decode().replace(MARK, "*")


@pytest.mark.parametrize(
    ("url", "kept"),
    [
        (
            "http://a.test/?api_key=k1&page=2&Token=t#top",
            "http://a.test/?api_key=*&page=2&Token=*#top",
        ),
        ("http://me:pw@a.test/@ada?mail=a@b", "http://*@a.test/@ada?mail=a@b"),
        (
            "http://a.test/p;jsessionid=1A?X-Amz-Signature=s",
            "http://a.test/p;jsessionid=*?X-Amz-Signature=*",
        ),
        (
            "http://a.test/?user%5Bpassword%5D=p&apiKey=k",
            "http://a.test/?user%5Bpassword%5D=*&apiKey=*",
        ),
        ("http://a.test/#access_token=t", "http://a.test/#access_token=*"),
        (
            "http://a.test/?next=%2Fin%3Ftoken%3Dt&to=%2Fa%3Fp%3D1",
            "http://a.test/?next=*&to=%2Fa%3Fp%3D1",
        ),
        ("http://a.test/?Ticket=t", "http://a.test/?Ticket=*"),
        ("http://a.test/?author=ada&keyword=monkey&design=x&key=", None),
    ],
)
def test_secrets_in_a_url_are_redacted_and_nothing_else(url, kept):
    assert shown(EvidenceRedactor(["ticket"]).urls(url.encode())) == (kept or url)


@pytest.mark.parametrize(
    ("name", "value", "kept"),
    [
        ("Cookie", "a=1", "*"),
        ("Set-Cookie", "a=1; Path=/", "*"),
        ("Authorization", "Bearer t", "*"),
        ("Proxy-Authorization", "Basic dA==", "*"),
        ("X-Api-Key", "k", "*"),
        ("Referer", "http://a.test/?sig=s&q=1", "http://a.test/?sig=*&q=1"),
        ("WWW-Authenticate", "Basic", "Basic"),
        ("Content-Type", "text/html; charset=utf-8", "text/html; charset=utf-8"),
    ],
)
def test_secret_headers_are_redacted(name, value, kept):
    assert shown(EvidenceRedactor().header(name.encode(), value.encode())) == kept


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        ("password=p%26w&user=ada", "password=*&user=ada"),
        ('{"user": "ada", "clientSecret": "a\\"b"}', '{"user": "ada", "clientSecret": "*"}'),
        ('form-data; name="pwd"\r\n\r\nx y\r\n--', 'form-data; name="pwd"\r\n\r\n*\r\n--'),
    ],
)
def test_secrets_in_a_requests_body_are_redacted(body, kept):
    assert shown(EvidenceRedactor().request_body(body.encode())) == kept


def test_a_secret_that_the_page_repeats_goes_but_an_ordinary_cookies_value_stays():
    redactor = EvidenceRedactor()
    redactor.header(b"Cookie", b"region=scotland; u=0123456789abcdef; sid=open-sesame")
    redactor.header(b"Set-Cookie", b"cookie_choice=accepted; Path=/")
    redactor.header(b"Authorization", b"Bearer abc/defgh")
    redactor.urls(b"http://a.test/?key=business&password=swordfish")
    page = b"scotland accepted business 0123456789abcdef open-sesame abc%2Fdefgh swordfish"
    assert shown(redactor.echoes(page)) == "scotland accepted business * * * *"


def test_links_in_a_page_are_redacted_and_its_scripts_are_not():
    page = '<a href="/a?p=1&amp;token=%s">a</a><script>x=1;window.session={a:1}</script>'
    assert shown(EvidenceRedactor().links((page % "t").encode())) == page % "*"


def test_a_spiders_own_values_are_redacted_in_a_copy():
    @dataclass(frozen=True)
    class Login:
        user: str
        password: str

    class Form(scrapy.Item):
        token = scrapy.Field()

    meta = {
        "form": Form(token="t"),
        "key": "c0ffee",
        "span": (date(2025, 1, 2), 3),
        "auth": {"user": "ada"},
        "login": Login("ada", "pw"),
        "redirect_urls": ["http://a.test/?token=t"],
    }
    assert EvidenceRedactor().data(meta) == meta | {
        "form": Form(token=MARK),
        "auth": {"user": MARK},
        "login": Login("ada", MARK),
        "redirect_urls": [f"http://a.test/?token={MARK}"],
    }
    assert (meta["auth"], meta["login"].password) == ({"user": "ada"}, "pw")
    assert meta["form"]["token"] == "t"
