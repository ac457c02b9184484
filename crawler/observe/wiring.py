"""This package's part of the add-on. What is switched off is not even imported."""

from scrapy.settings import BaseSettings, Settings

from crawler.config import options
from crawler.config.components import add
from crawler.errors import ConfigError

LAST_PORT = 65535


def wire_logs(settings: BaseSettings) -> None:
    """Called before Scrapy's first line. A wrong value is reported later, with the others."""
    if str(settings.get("FLEET_LOG_FORMAT")).strip().lower() == "json":
        from crawler.observe.logs import use_json

        use_json(settings)


def wants_json(settings: BaseSettings) -> bool:
    return options.choice(settings, "FLEET_LOG_FORMAT", ("text", "json")) == "json"


def metrics_port(settings: BaseSettings) -> int:
    """0 if the worker serves no metrics."""
    port = options.integer(settings, "FLEET_METRICS_PORT", 0)
    if port > LAST_PORT:
        raise ConfigError(f"FLEET_METRICS_PORT is {port}. Set it to a port, such as 9410.")
    return port


def wire_observation(settings: Settings) -> None:
    """Check the settings and add the components that they ask for."""
    if wants_json(settings):
        wire_logs(settings)
        add(settings, "EXTENSIONS", "crawler.observe.job_log.JobLog", 0)
    if metrics_port(settings):
        options.duration(settings, "FLEET_METRICS_LINGER", 0)
        options.integer(settings, "FLEET_METRICS_MAX_HOSTS", 0)
        add(settings, "EXTENSIONS", "crawler.observe.endpoint.MetricsEndpoint", 0)
