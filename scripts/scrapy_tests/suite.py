"""Fetches the tests of the locked Scrapy, and runs them where only loopback can be reached."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from scripts.sync_venv import CHECKOUT, TOOLS, run, setup_lock

#: Kept out of .venv, where pytest-twisted would install a reactor under the project's own tests.
PACKAGES = ("pytest-twisted==1.14.3", "decorator==5.3.2")
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def fetch() -> Path:
    """The folder with Scrapy's tests and what they need. Scrapy itself is the installed one."""
    packages = tomllib.loads((CHECKOUT / "uv.lock").read_text())["package"]
    scrapy = next(package for package in packages if package["name"] == "scrapy")
    name = f"scrapy-{scrapy['version']}"
    home = TOOLS / "conformance" / name
    with setup_lock():
        if home.exists():
            return home
        home.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.parent) as folder:
            draft = Path(folder)
            wanted = draft / "requirements.txt"
            wanted.write_text(f"scrapy=={scrapy['version']} --hash={scrapy['sdist']['hash']}")
            pip, plain = (sys.executable, "-m", "pip"), ("--quiet", "--no-deps")
            as_source = ("--no-binary", "scrapy", "--no-build-isolation")
            run(*pip, "download", *plain, *as_source, "--requirement", wanted, "--dest", draft)
            with tarfile.open(draft / f"{name}.tar.gz") as archive:
                archive.extraction_filter = getattr(tarfile, "data_filter", None)
                archive.extractall(draft)
            shutil.rmtree(draft / name / "scrapy")
            # Or the commands that the tests start would find this project's.
            (draft / name / "scrapy.cfg").touch()
            target = ("--target", draft / name / "packages")
            run(*pip, "install", *plain, *target, *PACKAGES, PIP_ROOT_USER_ACTION="ignore")
            (draft / name).rename(home)
    return home


def leave_the_network() -> None:
    """Go on in a network namespace that has only loopback. Some of the tests name real hosts."""
    if "CONFORMANCE_ISOLATED" not in os.environ:
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        if not shutil.which("unshare") or subprocess.call([*unshare, "true"]):
            sys.exit("Scrapy's tests run only in a network namespace. Try again as root.")
        os.execvpe("unshare", unshare + sys.orig_argv, os.environ | {"CONFORMANCE_ISOLATED": "1"})
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def digest(*parts: str) -> str:
    """Names a result that depends on these, on the locked packages and on how tests are run."""
    files = (CHECKOUT / "uv.lock", Path(__file__), Path(__file__).with_name("plugin.py"))
    content = b"".join([*(file.read_bytes() for file in files), repr(parts).encode()])
    return hashlib.sha256(content).hexdigest()[:16]


def read_results(file: Path) -> dict[str, dict]:
    rows = map(json.loads, file.read_text().splitlines()) if file.exists() else ()
    return {row["test"]: row for row in rows}


def run_tests(home: Path, arguments: list[str], results: Path, **environment: str) -> None:
    """Add each test's outcome to ``results``. One that hangs ends pytest, which starts again."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "not requires_internet"]
    for plugin in ("twisted", "timeout", "scripts.scrapy_tests.plugin"):
        command += ["-p", plugin]
    command += ["-p", "no:cacheprovider", "--timeout=60", "--timeout-method=thread"]
    # The suite makes errors of warnings, also of those from libraries that are newer than it is.
    for warning in ("pytest.PytestWarning", "DeprecationWarning"):
        command += ["-W", f"ignore::{warning}"]
    command += arguments
    own = {n: v for n, v in os.environ.items() if not n.startswith(("FLEET_", "REDIS_"))}
    own |= {"PYTHONPATH": str(home / "packages"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    own |= {"CONFORMANCE_RESULTS": str(results), **environment}
    log = results.with_suffix(".log")
    with log.open("w") as output:
        while True:
            before = len(read_results(results))
            pytest = subprocess.Popen(
                command, cwd=home, env=own, stdout=output, stderr=output, start_new_session=True
            )
            try:
                code = pytest.wait()
            finally:
                # Its mock servers outlive a hang.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(pytest.pid, signal.SIGKILL)
            rows = list(read_results(results).values())
            if len(rows) > before and rows[-1]["outcome"] == "hung":
                continue
            if code in {0, 1, 5} and rows:
                return
            sys.exit(f"Scrapy's tests did not run:\n{log.read_text()[-3000:]}")
