"""This package's part of the add-on."""

from scrapy.settings import Settings

from crawler.brokers.config import BrokerConfig
from crawler.config.components import add


def wire_brokers(settings: Settings) -> None:
    """Check the settings and add the components that they ask for."""
    if BrokerConfig.read(settings).addresses():
        add(settings, "EXTENSIONS", "crawler.brokers.extension.Brokers", 0)
