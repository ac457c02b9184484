"""Logs and evidence hide the same names."""

import json
import logging

import pytest
from scrapy.settings import Settings
from scrapy.utils import log as scrapy_log

from crawler.evidence.redact import EvidenceRedactor
from crawler.observe import logs
from crawler.observe.redaction import LogRedactor

SECRET = (
    "sessionid jwt pwd JSESSIONID sid otp pass csrfmiddlewaretoken apiKey api_key client_secret "
    "X-Amz-Credential auth sig key session subscription-key user%5Bpassword%5D"
)
ORDINARY = "page author monkey passenger cookiejar design side"


@pytest.mark.parametrize("name", f"{SECRET} {ORDINARY}".split())
def test_a_parameter_is_hidden_in_both_or_in_neither(name):
    url = f"https://a.example/?x=1&{name}=hunter2&y=2"
    logged, kept = LogRedactor().redact(url), EvidenceRedactor().urls(url.encode()).decode()
    if name in SECRET.split():
        assert logged == url.replace("hunter2", "(hidden)")
        assert kept == url.replace("hunter2", "FLEET-REDACTED")
    else:
        assert logged == kept == url


@pytest.mark.parametrize(
    "text",
    [
        "https://a.example/cart;jsessionid=hunter2",
        "https://a.example/?next=/in?jwt=hunter2",
        "https://a.example/?next=%2Fin%3Fjwt%3Dhunter2",
        "Login(user='me', pwd=b'hunter2')",
        "{'form': {'pwd': 'hunter2'}}",
        "{b'X-Session': [b'hunter2']}",
        "X-Api-Key: hunter2",
    ],
)
def test_a_secret_name_is_found_in_any_form(text):
    assert "hunter2" not in LogRedactor().redact(text)


def test_only_settings_that_hold_a_secret_are_hidden_everywhere():
    redactor = LogRedactor()
    plain = {"PWD": "/srv/crawls", "HTTPPROXY_AUTH_ENCODING": "latin-1", "SSH_AUTH_SOCK": "/run/a"}
    redactor.learn(plain | {"MYSQL_PWD": "hunter2", "SHOP_JWT": "hunter3", "A_API_KEY": "hunter4"})
    text = " ".join(plain.values())
    assert redactor.redact(f"{text} hunter2 hunter3 hunter4") == text + " (hidden)" * 3


def test_the_projects_own_names_are_hidden_in_logs_too(monkeypatch):
    monkeypatch.setattr(logs, "FORMATTER", logs.JsonFormatter())
    monkeypatch.setattr(scrapy_log, "_get_formatter", scrapy_log._get_formatter)
    monkeypatch.setattr(scrapy_log, "_scrapy_root_handler", handler := logging.NullHandler())
    logs.use_json(Settings({"FLEET_EVIDENCE_REDACT": "pin, Member"}))
    line = handler.format(logging.makeLogRecord({"msg": "/?member=7&pin=8&a=9", "levelname": ""}))
    assert json.loads(line)["message"] == "/?member=(hidden)&pin=(hidden)&a=9"
