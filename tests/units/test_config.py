import pytest
from scrapy.settings import Settings

from crawler.config.fleet import Config
from crawler.config.table import apply_environment
from crawler.errors import ConfigError
from crawler.frontier.address import Address
from crawler.policy.limits import Limits


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"FLEET_LEASE_SECONDS": "soon"}, "FLEET_LEASE_SECONDS is 'soon'"),
        ({"DOWNLOAD_DELAY": "-1"}, "at least 0"),
        ({"FLEET_HOSTS": "{oops"}, "FLEET_HOSTS"),
        ({"FLEET_HOSTS": "hosts.json"}, "not a file's name"),
        ({"FLEET_HOSTS": '{"a.com": {"delay": 9}, "a.com": {}}'}, "'a.com' twice"),
        ({"FLEET_HOSTS": {"a.com": 2}}, "must be a dict"),
        ({"FLEET_HOSTS": {"a.com": {"dealy": 2}}}, "'dealy'. Its keys are"),
        ({"FLEET_HOSTS": {"a.com": {"concurrency": 0}}}, "at least 1"),
        ({"FLEET_HOSTS": {"a b": {}}}, "Give a host"),
        ({"FLEET_FAILURES": {"forbiden": "skip"}}, "It can set"),
        ({"FLEET_FAILURES": {"forbidden": "evade"}}, "Use: retry"),
        ({"FLEET_CLASSIFIER": "no.such"}, "dotted path"),
        ({"REDIS_URL": "localhost:6379"}, "must look like"),
        ({"REDIS_URL": "redis://:pass/word@cache"}, "percent-encode"),
        ({"REDIS_URL": "redis+sentinel://a:1,b:2"}, "name the service"),
    ],
)
def test_a_wrong_setting_is_named_with_what_to_do(settings, words):
    with pytest.raises(ConfigError, match=words):
        Config.read(Settings(settings))


@pytest.mark.parametrize(
    "text",
    [
        '{"a.com": {"delay": 2, "randomize_delay": "false"}}',
        """'{"a.com": {"delay": "2 s", "jitter": 0}}'""",
        "\ufeff{'HTTPS://A.com/': {'delay': 2, 'randomize_delay': False,},}\r\n",
    ],
)
def test_a_hosts_limits_are_read_as_people_type_them(text):
    domains = Config.read(Settings({"FLEET_HOSTS": text})).terms.politeness.domains
    assert domains == {"a.com": Limits(delay=2)}


def test_the_environment_beats_files_and_loses_to_the_command_line(monkeypatch):
    monkeypatch.setenv("DOWNLOAD_DELAY", "3")
    monkeypatch.setenv("FLEET_ROLE", "work")
    monkeypatch.setenv("REDIS_PORT", "tcp://cache:6379")
    settings = Settings({"DOWNLOAD_DELAY": 1})
    settings.set("FLEET_ROLE", "plan", "cmdline")
    apply_environment(settings)
    config = Config.read(settings)
    assert (config.terms.politeness.default.delay, config.role) == (3, "plan")
    assert config.address.directory is not None


def test_scrapy_rediss_settings_name_the_server():
    settings = {"REDIS_HOST": "cache", "REDIS_DB": "2", "REDIS_PARAMS": {"password": "secret"}}
    address = Config.read(Settings(settings)).address
    assert address.cli() == "redis-cli -h cache -p 6379 -n 2 --askpass"
    implied = Config.read(Settings({"SCHEDULER": "scrapy_redis.scheduler.Scheduler"})).address
    assert str(implied) == "localhost:6379"


@pytest.mark.parametrize("url", ["redis://cache", "redis+sentinel://a:1,b:2/main"])
def test_a_login_in_redis_params_holds_unless_the_url_has_one(url):
    given = {"username": "fleet", "password": "secret"}
    assert Address.parse(url, given).params.items() >= given.items()
    own = Address.parse(url.replace("://", "://me:mine@"), given).params
    assert (own["username"], own["password"]) == ("me", "mine")


def test_an_address_never_shows_its_password():
    for url in ("rediss://me:secret@cache", "redis+sentinel://:secret@a:1,b:2/main/3"):
        address = Address.parse(url)
        assert "secret" not in f"{address} {address!r} {address.cli()}"
