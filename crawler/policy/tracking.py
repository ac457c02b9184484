"""The parameters that feeds and newsletters add to a link, to tell where a reader came from."""

import re
from urllib.parse import urlsplit

_TRACKING = re.compile(r"(utm|at|mc|ns)_\w+|fbclid|gclid|ocid|cmpid", re.IGNORECASE)


def without_tracking(url: str) -> str:
    parts = urlsplit(url)
    kept = [pair for pair in parts.query.split("&") if not _TRACKING.fullmatch(pair.split("=")[0])]
    return parts._replace(query="&".join(kept), fragment="").geturl()
