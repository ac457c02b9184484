"""This project's Scrapy settings. Other projects need only the ``ADDONS`` line."""

from scrapy import __version__ as scrapy_version

BOT_NAME = "scrapy-fleet"
SPIDER_MODULES = ["spiders"]
COMMANDS_MODULE = "crawler.commands"
ADDONS = {"crawler.Fleet": 0}

# Says truthfully what it is, so that a site's rules for Scrapy apply to it.
USER_AGENT = f"scrapy-fleet/0.2 Scrapy/{scrapy_version} (+https://scrapy.org)"
ROBOTSTXT_OBEY = True
DOWNLOAD_DELAY = 1
DOWNLOAD_DELAY_JITTER = 0
CONCURRENT_REQUESTS_PER_DOMAIN = 2
CONCURRENT_REQUESTS = 32
DOWNLOAD_TIMEOUT = 60
DOWNLOAD_MAXSIZE = 64 * 1024 * 1024
RETRY_TIMES = 4
FLEET_FETCH_MODE = "auto"
FLEET_FAILURES = {"empty_page": "retry", "login_page": "dead"}

# SQLite in FLEET_DIR.
FLEET_STORE = "sqlite:///"

# Both execute whatever code they are sent.
TELNETCONSOLE_ENABLED = False
REMOTE_CONTROL_ENABLED = False

LOG_LEVEL = "INFO"
FEED_EXPORT_ENCODING = "utf-8"
