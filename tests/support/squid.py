"""A real Squid that asks for a password and reaches nothing but loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

from tests.support.servers import Server, program

_HELPERS = ("/usr/lib/squid", "/usr/lib64/squid", "/usr/libexec/squid")


class Squid(Server):
    """Adds ``Via: 1.1 NAME`` to plain HTTP requests, which tells a site who passed them on."""

    stop_signal = signal.SIGKILL

    def __init__(self, name: str, password: str, username: str = "crawler"):
        self._program = program("squid")
        # Squid leaves root for a user who cannot enter pytest's folders.
        super().__init__(Path(tempfile.mkdtemp(prefix="fleet-squid-")))
        self.directory.chmod(0o777)
        self.name, self.username, self.password = name, username, password
        hashing = [program("openssl"), "passwd", "-apr1", "-stdin"]
        digest = subprocess.check_output(hashing, input=password, text=True)
        (self.directory / "users").write_text(f"{username}:{digest}")
        helper = shutil.which("basic_ncsa_auth", path=os.pathsep.join(_HELPERS))
        (self.directory / "squid.conf").write_text(
            f"""
            http_port {self.host}:{self.port}
            visible_hostname {name}
            auth_param basic program {helper} {self.directory}/users
            auth_param basic children 1
            acl member proxy_auth REQUIRED
            # By name and with -n, so that no other name is even looked up.
            acl loopback dstdom_regex -n ^127\\.[0-9]+\\.[0-9]+\\.[0-9]+$
            http_access deny !loopback
            http_access allow member
            http_access deny all
            dns_nameservers {self.host}
            cache deny all
            cache_mem 0 MB
            pinger_enable off
            pid_filename none
            netdb_filename none
            access_log stdio:{self.directory}/access.log
            cache_log {self.directory}/cache.log
            max_filedescriptors 1024
            """.replace("\n            ", "\n")
        )

    def command(self) -> list:
        return [self._program, "-N", "-n", f"t{self.port}", "-f", self.directory / "squid.conf"]

    @property
    def address(self) -> str:
        return f"http://{self.host}:{self.port}"

    def url(self, password: str | None = None) -> str:
        login = f"{self.username}:{quote(password or self.password, safe='')}"
        return f"http://{login}@{self.host}:{self.port}"

    def requests(self) -> list[str]:
        """The lines of its access log, refusals included."""
        return (self.directory / "access.log").read_text().splitlines()

    def stop(self) -> None:
        self.kill()

    def __exit__(self, *error) -> None:
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)
        # What a killed Squid leaves in shared memory.
        for segment in Path("/dev/shm").glob(f"t{self.port}-*.shm"):
            segment.unlink(missing_ok=True)
