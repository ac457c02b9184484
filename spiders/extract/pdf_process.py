"""The program that reads one PDF from standard input, and writes what it found as JSON.

It has a process of its own, since native code on a stranger's file can neither be interrupted
nor trusted not to crash. It is run from its source text, so it imports nothing of this project.
"""

import json
import resource
import sys

_MEMORY_BYTES = 2 * 1024**3
_MOST_CHARACTERS = 10_000_000


def read(body: bytes, most_pages: int) -> dict[str, str]:
    """Either ``title`` and ``text``, or ``skip`` and ``detail``."""
    import pypdfium2
    from pypdfium2.raw import FPDF_ERR_PASSWORD, FPDF_ERR_SECURITY

    try:
        document = pypdfium2.PdfDocument(body)
        if len(document) > most_pages:
            detail = f"{len(document):,} pages. Raise FLEET_PDF_MAX_PAGES to read it"
            return {"skip": "pdf_too_many_pages", "detail": detail}
        texts, length = [], 0
        for page in document:
            texts.append(page.get_textpage().get_text_range())
            page.close()
            length += len(texts[-1])
            if length > _MOST_CHARACTERS:
                return {"skip": "pdf_too_large", "detail": f"over {_MOST_CHARACTERS:,} characters"}
        return {"title": document.get_metadata_value("Title"), "text": "\n".join(texts)}
    except pypdfium2.PdfiumError as error:
        locked = error.err_code in (FPDF_ERR_PASSWORD, FPDF_ERR_SECURITY)
        return {"skip": "pdf_encrypted" if locked else "pdf_broken", "detail": str(error)}
    except UnicodeError as error:
        return {"skip": "pdf_broken", "detail": str(error)}
    except MemoryError:
        return {"skip": "pdf_too_large", "detail": f"it needs over {_MEMORY_BYTES >> 30} GB"}


def _limit(kind: int, most: int) -> None:
    hard = resource.getrlimit(kind)[1]
    most = most if hard == resource.RLIM_INFINITY else min(most, hard)
    resource.setrlimit(kind, (most, most))


if __name__ == "__main__":
    pages, seconds = map(int, sys.argv[1:])
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_AS, _MEMORY_BYTES)
    # Ends it even when the worker that watches the clock was killed.
    _limit(resource.RLIMIT_CPU, seconds)
    json.dump(read(sys.stdin.buffer.read(), pages), sys.stdout)
