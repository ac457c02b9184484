import subprocess
import sys

import pytest
from scrapy.settings import Settings

from crawler.brokers import address, operations
from crawler.brokers.address import Purpose, parse
from crawler.brokers.config import BrokerConfig
from crawler.brokers.kafka.librdkafka import client_config
from crawler.errors import ConfigError
from tests.support.servers import CHECKOUT, free_port

pytestmark = pytest.mark.xdist_group("brokers")


def seeds(url):
    return parse(url, Purpose.SEEDS, "FLEET_SEEDS")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("amqp://mq", "amqp://mq:5672?queue=news"),
        (" AMQPS://me:hunter2@mq/%2F?queue=in& ", "amqps://mq:5671?queue=in"),
        ("amqp://me:hun@ter2@a:1,[::1]/team", "amqp://a:1,[::1]:5672/team?queue=news"),
        ("kafka://me:hunter2@a,b:9/in/", "kafka://a:9092,b:9/in"),
        ("kafka://a?topic=in&sasl.password=hunter2", "kafka://a:9092/in"),
    ],
)
def test_an_address_is_shown_without_its_secrets(url, shown):
    read = seeds(url).named("news")
    assert str(read) == shown
    assert "ter2" not in repr(read)


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("me:hunter2@mq", "starts with amqp://"),
        ("amqp://", "host cannot be read"),
        ("amqp://mq:70000", "host cannot be read"),
        ("amqp://me:hun/ter2@mq", "percent-encoded"),
        ("amqp://me:12?hunter2@mq", "unknown option"),
        ("amqp://mq?qeue=in", "unknown option 'qeue'"),
        ("amqp://mq?queue=", "exactly one value"),
        ("amqp://mq?queue=amq.in", "cannot be a RabbitMQ queue"),
        ("amqp://mq?prefetch=0", "from 1 to 2000"),
        ("amqp://mq?ttl=soon", "duration"),
        ("amqp://mq?declare=perhaps", "true or false"),
        ("amqp://mq?cafile=ca.pem", "amqps://"),
        ("amqp://mq?group.dead=a.test", "Rename it"),
        ("amqp://mq?domains=a.test&group.b=www.a.test", "two queues"),
        ("kafka://k/in out", "cannot be a Kafka topic"),
        ("kafka://k?ttl=1h", "unknown option"),
    ],
)
def test_a_wrong_url_is_refused_with_advice_and_no_password(url, advice):
    with pytest.raises(ConfigError, match=advice) as refusal:
        seeds(url)
    assert "FLEET_SEEDS" in str(refusal.value)
    assert "ter2" not in str(refusal.value)


def test_a_url_cannot_turn_off_what_keeps_kafka_safe():
    with pytest.raises(ConfigError, match=r"cannot set enable\.auto\.commit"):
        client_config(seeds("kafka://k?enable.auto.commit=true"), "Consumer", "group", 30)


@pytest.mark.parametrize(("url", "extra"), [("amqp://mq", "rabbitmq"), ("kafka://k", "kafka")])
def test_a_missing_client_names_its_install_line(monkeypatch, url, extra):
    monkeypatch.setattr(address, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=rf"pip install 'scrapy-fleet\[{extra}\]'"):
        seeds(url)


def test_one_url_gives_each_purpose_its_own_queue():
    given = dict.fromkeys(("FLEET_SPILL", "FLEET_STORE"), "amqp://mq")
    config = BrokerConfig.read(Settings(given | {"FLEET_SEEDS": "amqp://mq, kafka://a,b"}))
    queues = [one.queue for one in config.addresses("news")]
    assert queues == ["news", "news", "news.spill", "news.records"]


def test_seeds_and_records_cannot_share_a_queue():
    given = dict.fromkeys(("FLEET_SEEDS", "FLEET_STORE"), "amqp://mq?queue=both")
    with pytest.raises(ConfigError, match="a queue of its own"):
        BrokerConfig.read(Settings(given)).addresses("news")


def test_no_client_is_imported_until_a_broker_is_used():
    code = (
        "import sys, crawler.brokers.operations, crawler.commands.etl, crawler.brokers.sink;"
        "sys.exit(bool({'pika', 'confluent_kafka'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=CHECKOUT).returncode == 0


async def test_the_doctor_tells_a_working_broker_from_the_others(rabbit, kafka):
    secure = f"amqps://fleet:{rabbit.password}@{rabbit.host}:{rabbit.tls_port}"
    closed = f"amqp://{rabbit.host}:{free_port()}"
    wrong = rabbit.url().replace(rabbit.password, "hunter2")
    settings = {
        "FLEET_SEEDS": f"{secure}?cafile={rabbit.tls.authority},{kafka.url()},{closed}",
        "FLEET_PUBLISH": wrong,
        "FLEET_STORE": secure,
    }
    findings = await operations.check(Settings(settings))
    assert [works for works, _ in findings] == [True, True, False, False, False]
    assert "refused" in findings[2][1]
    assert "Check the user, password" in findings[3][1]
    assert "certificate verify failed" in findings[4][1]
    assert "hunter2" not in str(findings)
    assert rabbit.password not in str(findings)
