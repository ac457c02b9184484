"""Where records are kept. ``base.Store`` is the protocol.

A spider calls ``await store_of(self.crawler)``; a command, ``async with open_store(settings)``.
"""

import warnings

from crawler.stores.base import Store
from crawler.stores.record import Quarantined, Record, RecordFilter, Rejected, WriteResult
from crawler.stores.shared import store_of
from crawler.stores.urls import describe_stores, open_store

# On being loaded, pymongo imports parts of cryptography that are deprecated. No user can mend that.
warnings.filterwarnings("ignore", ".* deprecated", module=r"pymongo\.ocsp_support")

__all__ = [
    "Quarantined",
    "Record",
    "RecordFilter",
    "Rejected",
    "Store",
    "WriteResult",
    "describe_stores",
    "open_store",
    "store_of",
]
