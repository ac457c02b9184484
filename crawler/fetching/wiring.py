"""This package's part of the add-on."""

from scrapy.settings import Settings


def wire_fetching(settings: Settings) -> None:
    """Check the settings and add the components that they ask for."""
