"""The spiders, middlewares and pipelines that tests put into a user's project."""

from pathlib import Path


def project_file(name: str) -> str:
    """The source of one, such as ``"fleet/topic"``, for ``fleet.write_spider``."""
    return (Path(__file__).parent / f"{name}.py").read_text()
