"""Builds the egg that ``scrapyd-deploy`` uploads. Everything else is built from pyproject.toml."""

from setuptools import Distribution, find_packages, setup


class Egg(Distribution):
    """The distribution that Scrapyd gets."""

    def parse_config_files(self, *args, **kwargs):
        """Leaves pyproject.toml unread, or it would replace the entry point that Scrapyd needs."""


setup(
    distclass=Egg,
    # Not the distribution's name, or the egg-info left in the checkout would stand in for that.
    name="scrapy-fleet-egg",
    version="0",  # Scrapyd keeps versions of its own.
    packages=find_packages(include=["crawler*", "pipelines*", "spiders*"]),
    package_data={"": ["lua/**/*.lua", "schemas/*.json", "static/*", "py.typed"]},
    entry_points={"scrapy": ["settings = crawler.settings"]},
    zip_safe=True,
)
