"""TLS as Scrapy's default download handler speaks and shows it."""

import ssl
from typing import Any

from scrapy.settings import BaseSettings
from scrapy.utils.ssl import _make_ssl_context
from twisted.internet.ssl import Certificate

# Python names it only from 3.12 on.
_OP_LEGACY_SERVER_CONNECT = 0x4


def make_ssl_context(settings: BaseSettings) -> ssl.SSLContext:
    """The context that the settings describe."""
    context = _make_ssl_context(settings)
    if not settings.getbool("DOWNLOAD_VERIFY_CERTIFICATES"):
        # For old servers, which lack the secure renegotiation of RFC 5746.
        context.options |= _OP_LEGACY_SERVER_CONNECT
    return context


class PeerCertificate(bytes):
    """``response.certificate``: DER bytes, with the methods of Twisted's Certificate."""

    def __getattr__(self, name: str) -> Any:
        return getattr(Certificate.load(bytes(self)), name)
