"""An S3 client from Scrapy's ``AWS_*`` settings. boto3 is an extra, and loads only when used."""

import os
from contextlib import suppress
from typing import Any

from scrapy.settings import BaseSettings

from crawler.errors import ConfigError


def client(settings: BaseSettings, subject: str, **config: Any) -> Any:
    """``subject`` names what is on S3, for an error. ``config`` is botocore's."""
    try:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError
    except ImportError:
        raise ConfigError(
            f"{subject} is on S3, which needs boto3. Run: pip install 'scrapy-fleet[s3]'"
        ) from None
    try:
        return boto3.session.Session().client(
            "s3",
            aws_access_key_id=settings["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=settings["AWS_SECRET_ACCESS_KEY"],
            aws_session_token=settings["AWS_SESSION_TOKEN"],
            endpoint_url=settings["AWS_ENDPOINT_URL"],
            region_name=settings["AWS_REGION_NAME"],
            verify=_verify(settings),
            config=Config(
                # Several stores refuse boto3's own checksums. They all know Content-MD5.
                request_checksum_calculation="when_required",
                response_checksum_validation="when_required",
                **config,
            ),
        )
    except (BotoCoreError, ValueError) as error:
        raise ConfigError(f"Cannot set up S3 ({error}). Check the AWS_* settings.") from None


def errors() -> tuple[type[Exception], ...]:
    """What a client's calls raise."""
    from botocore.exceptions import BotoCoreError, ClientError

    return BotoCoreError, ClientError


def _verify(settings: BaseSettings) -> bool | str | None:
    """``AWS_VERIFY`` is a flag or the path of an authority's certificate. ``-s`` gives text."""
    if settings["AWS_VERIFY"] in (None, ""):
        return None
    with suppress(TypeError, ValueError):
        return settings.getbool("AWS_VERIFY")
    if not os.path.exists(path := str(settings["AWS_VERIFY"])):
        raise ConfigError(f"AWS_VERIFY is {path!r}. Give True, False or a file of certificates.")
    return path
