"""Brings .venv in line with uv.lock, given only Python 3 and pip. ``--dev`` adds the test tools.

Prints only to standard error and reads no input: both belong to the command that follows.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
TOOLS = CHECKOUT / ".tools"
VENV = CHECKOUT / ".venv"
UV_VERSION = "0.13.15"


@contextlib.contextmanager
def setup_lock():
    """Make a second script that runs at the same time wait for this one."""
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "setup.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def run(*command, **environment):
    words = [str(word) for word in command]
    code = subprocess.call(
        words, env={**os.environ, **environment}, stdin=subprocess.DEVNULL, stdout=sys.stderr
    )
    if code:
        sys.exit(f"Set-up failed at: {' '.join(words)}\nMend the cause shown above and try again.")


def install_uv():
    home = TOOLS / f"uv-{UV_VERSION}"
    if not home.exists():
        draft = TOOLS / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", draft]
        run(*pip, f"uv=={UV_VERSION}", PIP_ROOT_USER_ACTION="ignore", PIP_USER="0")
        draft.rename(home)
    return home / "bin" / "uv"


def main(dev):
    inputs = [(CHECKOUT / name).read_bytes() for name in ("pyproject.toml", "uv.lock")]
    # The path counts because an environment stops working when its checkout moves.
    wanted = hashlib.sha256(b"".join([*inputs, bytes(CHECKOUT)])).hexdigest()
    stamp = VENV / ("synced-dev" if dev else "synced")

    def is_current():
        return (VENV / "bin/python").exists() and stamp.exists() and stamp.read_text() == wanted

    if is_current():
        return
    with setup_lock():
        if is_current():
            return
        print(f"Setting up {VENV}", file=sys.stderr)
        # --inexact keeps what else was installed there, such as the test tools.
        options = ["--quiet", "--frozen", "--inexact", "--all-extras", "--project", CHECKOUT]
        # Where bytecode cannot be written later, every process would compile Scrapy anew.
        options += ["--compile-bytecode", "--dev" if dev else "--no-dev"]
        run(install_uv(), "sync", *options, UV_PROJECT_ENVIRONMENT=str(VENV))
        stamp.write_text(wanted)


if __name__ == "__main__":
    try:
        main(dev="--dev" in sys.argv)
    except OSError as error:
        sys.exit(f"Cannot set up {VENV} ({error}). The checkout must be writable.")
