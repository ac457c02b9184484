"""What Scrapy's download handlers share, so that ours sends the same signals and messages."""

from scrapy.utils._download_handlers import (
    check_stop_download,
    get_dataloss_msg,
    get_maxsize_msg,
    get_warnsize_msg,
    make_response,
)

__all__ = [
    "check_stop_download",
    "get_dataloss_msg",
    "get_maxsize_msg",
    "get_warnsize_msg",
    "make_response",
]
