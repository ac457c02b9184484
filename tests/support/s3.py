"""A real S3 server."""

import contextlib
import http.client
import signal
import ssl

import boto3

from tests.support.servers import Certificates, Server, free_port, program


class MinioServer(Server):
    stop_signal = signal.SIGKILL
    environment = {
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_ROOT_USER": "fleet-tests",
        "MINIO_ROOT_PASSWORD": "s3cret-word",
    }

    def __init__(self, directory, tls: bool = False):
        super().__init__(directory)
        self.tls = Certificates(self.directory / "certificates") if tls else None
        if self.tls:
            self.tls.certificate.rename(self.tls.key.with_name("public.crt"))
            self.tls.key.rename(self.tls.key.with_name("private.key"))

    def command(self) -> list:
        return [
            *(program("minio"), "server", "--certs-dir", self.directory / "certificates"),
            *("--address", f"{self.host}:{self.port}"),
            *("--console-address", f"{self.host}:{free_port()}", self.directory / "data"),
        ]

    def ready(self) -> bool:
        connection = http.client.HTTPConnection(self.host, self.port, timeout=5)
        if self.tls:
            trust = ssl.create_default_context(cafile=self.tls.authority)
            connection = http.client.HTTPSConnection(self.host, self.port, timeout=5, context=trust)
        with contextlib.suppress(OSError), contextlib.closing(connection):
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        return False

    @property
    def settings(self) -> dict:
        """Scrapy's settings for it. With these, boto3 looks nowhere else for a login."""
        return {
            "AWS_ENDPOINT_URL": f"http{'s' if self.tls else ''}://{self.host}:{self.port}",
            "AWS_ACCESS_KEY_ID": self.environment["MINIO_ROOT_USER"],
            "AWS_SECRET_ACCESS_KEY": self.environment["MINIO_ROOT_PASSWORD"],
            "AWS_REGION_NAME": "us-east-1",
        }

    def client(self):
        endpoint, key, secret, region = self.settings.values()
        session = boto3.session.Session(key, secret, region_name=region)
        return session.client(
            "s3", endpoint_url=endpoint, verify=self.tls and str(self.tls.authority)
        )
