"""TRANSITION"""

from scrapy.settings import BaseSettings

from crawler.config.table import LAST_PORT, FleetSettings

__all__ = ["LAST_PORT", "metrics_port"]


def metrics_port(settings: BaseSettings) -> int:
    return FleetSettings(settings).FLEET_METRICS_PORT


def wire_logs(settings: BaseSettings) -> None:
    from crawler.addon import set_log_format

    set_log_format(settings)
