"""Errors that end a command. Each message says what happened and what to do."""


class FleetError(Exception):
    """The command could not do its job."""

    exit_code = 1


class ConfigError(FleetError):
    """An argument or a setting is wrong."""

    exit_code = 2


class StoreUnavailable(FleetError):
    """A store cannot be reached. The job is not at fault, so it spends no attempt."""
