"""A real RabbitMQ on loopback, and a plain client that stands for another team's code."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pika
import pika.exceptions

from tests.support.servers import LOOPBACK, Certificates, Server, free_port, program

LARGEST_MESSAGE = 2 * 1024 * 1024


class _Epmd(Server):
    """Erlang would otherwise start one that listens everywhere and outlives us."""

    def command(self) -> list:
        return [program("epmd"), "-address", self.host, "-port", self.port]


class RabbitServer(Server):
    """Its queues outlive ``kill()``. With ``management``, it also serves the HTTP API."""

    stop_signal = signal.SIGKILL
    password = "rabbit-s3cret"

    def __init__(self, directory: Path, management: bool = False, version: str = ""):
        super().__init__(directory)
        self._at = version and f"@{version}"
        self._epmd = _Epmd(self.directory / "epmd")
        self.tls, self.tls_port = Certificates(self.directory), free_port()
        self.management_port = free_port()
        lines = {
            "listeners.tcp.1": f"{self.host}:{self.port}",
            "listeners.ssl.1": f"{self.host}:{self.tls_port}",
            "ssl_options.certfile": self.tls.certificate,
            "ssl_options.keyfile": self.tls.key,
            "ssl_options.verify": "verify_none",
            "distribution.listener.interface": self.host,
            "default_user": "fleet",
            "default_pass": self.password,
            "max_message_size": LARGEST_MESSAGE,
            "collect_statistics_interval": 500,
            "log.console": "true",
            "log.file": "false",
        }
        if management:
            lines |= {"management.tcp.ip": self.host, "management.tcp.port": self.management_port}
        config, plugins = self.directory / "rabbitmq.conf", self.directory / "plugins"
        config.write_text("".join(f"{name} = {value}\n" for name, value in lines.items()))
        plugins.write_text("[rabbitmq_management]." if management else "[].")
        interface = "-kernel inet_dist_use_interface {127,0,0,1} -start_epmd false"
        self.environment = {
            "PATH": f"{Path(program('epmd' + self._at)).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.directory),
            "LC_ALL": "C.UTF-8",
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(self._epmd.port),
            "RABBITMQ_NODENAME": f"rabbit{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": str(config),
            "RABBITMQ_MNESIA_BASE": str(self.directory / "data"),
            "RABBITMQ_LOG_BASE": str(self.directory / "log"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(plugins),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"{interface} -rabbit quorum_tick_interval 1000",
            "RABBITMQ_CTL_ERL_ARGS": interface,
        }

    def command(self) -> list:
        return [program("rabbitmq-server" + self._at)]

    def start(self):
        self._epmd.start()
        return super().start()

    def ready(self) -> bool:
        # An open port comes well before the queues are back.
        if super().ready():
            with contextlib.suppress(pika.exceptions.AMQPError), self.channel():
                return True
        return False

    def __enter__(self):
        try:
            return super().__enter__()
        except BaseException:
            self._epmd.kill()
            raise

    def __exit__(self, *error) -> None:
        self.kill()
        self._epmd.kill()

    def url(self, queue: str = "", **options) -> str:
        pairs = ({"queue": queue} if queue else {}) | options
        query = "&".join(f"{name}={value}" for name, value in pairs.items())
        return f"amqp://fleet:{self.password}@{self.host}:{self.port}/?{query}".removesuffix("?")

    def control(self, *args: str) -> str:
        """What ``rabbitmqctl ARGS`` prints."""
        command = [program("rabbitmqctl" + self._at), "-q", *args]
        done = subprocess.run(
            command, env=os.environ | self.environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextlib.contextmanager
    def channel(self):
        login = pika.PlainCredentials("fleet", self.password)
        parameters = pika.ConnectionParameters(self.host, self.port, credentials=login)
        with pika.BlockingConnection(parameters) as connection:
            yield connection.channel()

    def put(self, queue: str, *bodies: bytes | str, exchange: str = "", **properties) -> None:
        with self.channel() as channel:
            channel.confirm_delivery()
            for body in bodies:
                durable = pika.BasicProperties(delivery_mode=2, **properties)
                channel.basic_publish(exchange, queue, body, durable, mandatory=True)

    def depth(self, queue: str) -> int:
        with contextlib.suppress(pika.exceptions.ChannelClosedByBroker), self.channel() as channel:
            return channel.queue_declare(queue, passive=True).method.message_count
        return 0

    def peek(self, queue: str) -> list[tuple[pika.BasicProperties, bytes]]:
        """Every message that is ready. They stay in the queue."""
        found = []
        with self.channel() as channel:
            while (message := channel.basic_get(queue))[0]:
                found.append(message[1:])
        return found

    def bodies(self, queue: str) -> list[bytes]:
        return [body for _, body in self.peek(queue)]
