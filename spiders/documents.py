"""Reads the title and text of a PDF, under limits on its size, its pages and the time it takes."""

import asyncio
import inspect
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

from scrapy.http import Response
from scrapy.settings import BaseSettings

from crawler import Skip
from crawler.config.table import FleetSettings
from crawler.errors import ConfigError, FleetError
from spiders.base import content_type
from spiders.extract.html import tidy

# Each thread waits for one process. A PDF's time starts with its process, not in this queue.
_READERS = ThreadPoolExecutor(max_workers=2, thread_name_prefix="pdf")
_LONGEST_TITLE = 200
_CRASHES = (
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGILL,
    signal.SIGSEGV,
    signal.SIGTRAP,
)


def require_pdf_extra() -> None:
    if find_spec("pypdfium2") is None:
        raise ConfigError("-a documents=1 needs pypdfium2. Run: pip install 'scrapy-fleet[pdf]'")


def is_pdf(response: Response) -> bool:
    """Servers often give a PDF another type, and an error page that of the PDF it stands for."""
    signed = response.body[:1024].lstrip(b"\xef\xbb\xbf\0\t\n\r ").startswith(b"%PDF-")
    return signed or content_type(response).lower().startswith("application/pdf")


async def read_pdf(body: bytes, settings: BaseSettings) -> tuple[str, str]:
    """Its title, or else its first line, and its text. Raises ``Skip`` with a ``pdf_`` reason."""
    require_pdf_extra()
    limits = FleetSettings(settings)
    if len(body) > limits.FLEET_PDF_MAX_BYTES:
        raise Skip("pdf_too_large", f"{len(body):,} bytes. Raise FLEET_PDF_MAX_BYTES to read it")
    return await asyncio.get_running_loop().run_in_executor(
        _READERS, _read, body, limits.FLEET_PDF_MAX_PAGES, limits.FLEET_PDF_TIMEOUT
    )


def _read(body: bytes, most_pages: int, seconds: float) -> tuple[str, str]:
    from spiders.extract import pdf_process

    # Its source, since in an egg it is no file, and "spiders" may be the user's own package.
    program = [sys.executable, "-P", "-c", inspect.getsource(pdf_process)]
    try:
        done = subprocess.run(
            [*program, str(most_pages), str(int(seconds) + 5)],
            input=body,
            capture_output=True,
            timeout=seconds,
            # Ctrl-C asks the worker to finish its jobs, and this is one of them.
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        detail = f"over {seconds:g} s. Raise FLEET_PDF_TIMEOUT to read it"
        raise Skip("pdf_too_slow", detail) from None
    if -done.returncode in _CRASHES:
        raise Skip("pdf_broken", f"it crashed the reader ({signal.Signals(-done.returncode).name})")
    if done.returncode:
        # The trouble is this machine's, so the job must fail rather than be skipped.
        why = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise FleetError(f"The PDF reader ended with code {done.returncode}. {why}")
    found = json.loads(done.stdout)
    if "skip" in found:
        raise Skip(found["skip"], found["detail"])
    # PDFium marks a hyphen at the end of a line with U+FFFE.
    lines = filter(None, map(tidy, found["text"].replace("\ufffe", "").splitlines()))
    if not (text := "\n".join(lines)):
        raise Skip("pdf_scanned", "its pages hold no text")
    return tidy(found["title"]) or text.partition("\n")[0][:_LONGEST_TITLE], text
