"""What ``fleet doctor`` checks. A finding that is not ``ok`` says how to mend it."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from redis.exceptions import ResponseError
from scrapy.settings import BaseSettings

from crawler.addon import is_fleet
from crawler.brokers import operations as brokers
from crawler.cli import checkup_downloads
from crawler.config.fleet import Config, redis_address
from crawler.config.table import FleetSettings
from crawler.config.unused import misspelt
from crawler.errors import FleetError
from crawler.evidence.storage import warc_storage
from crawler.frontier.connection import connected
from crawler.stores import Store
from crawler.stores.schema import load_schemas
from crawler.stores.sqlite.store import SQLiteStore
from crawler.stores.urls import build_stores

OK, WARNING, BROKEN = "ok", "warning", "broken"
_TIMEOUT_SECONDS = 90
_NEARLY_FULL = 0.9

#: A state and a message.
Result = tuple[str, str]
Check = Callable[[BaseSettings], Awaitable[list[Result]]]


class Finding(NamedTuple):
    """One line of ``fleet doctor``'s report."""

    part: str
    state: str
    message: str


async def examine(settings: BaseSettings) -> list[Finding]:
    checks: dict[str, Check] = {
        "settings": _settings,
        "redis": _redis,
        "store": _stores,
        "evidence": _evidence,
        "broker": _graded(brokers.check),
        "fetching": _graded(checkup_downloads.check),
    }
    results = await asyncio.gather(*(_run(check, settings) for check in checks.values()))
    # One bad setting can fail several checks in the same words.
    findings: dict[str, Finding] = {}
    for part, found in zip(checks, results, strict=True):
        for state, message in found:
            findings.setdefault(message, Finding(part, state, message))
    return list(findings.values())


async def _run(check: Check, settings: BaseSettings) -> list[Result]:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await check(settings)
    except FleetError as error:
        return [(BROKEN, str(error))]
    except TimeoutError:
        return [(BROKEN, f"No answer in {_TIMEOUT_SECONDS} s. Check its address and firewall.")]


def _graded(check: Callable[[BaseSettings], Awaitable[list[tuple[bool, str]]]]) -> Check:
    async def graded(settings: BaseSettings) -> list[Result]:
        return [(OK if is_well else BROKEN, message) for is_well, message in await check(settings)]

    return graded


async def _settings(settings: BaseSettings) -> list[Result]:
    results = [(WARNING, warning) for warning in misspelt(settings)]
    try:
        if not is_fleet(settings):
            advice = 'Add ADDONS = {"crawler.Fleet": 0} to its settings.'
            results.append((WARNING, f"This project's spiders do not run as a fleet. {advice}"))
    except (ImportError, NameError, ValueError) as error:
        results.append((BROKEN, f"Cannot load ADDONS ({error}). Check its paths."))
    for read in (Config.read, load_schemas, lambda given: FleetSettings(given).check()):
        try:
            read(settings)
        except FleetError as error:
            results.append((BROKEN, str(error)))
    return results or [(OK, "The settings can be read.")]


async def _redis(settings: BaseSettings) -> list[Result]:
    address = redis_address(settings)
    async with connected(address) as redis:
        await redis.check_rights()
        try:
            nodes = await redis.info_of_primaries()
        except ResponseError:
            unknown = "so its eviction policy, persistence and memory were not checked"
            return [(WARNING, f"Redis at {address} forbids INFO, {unknown}. Allow it with +info.")]
    own = address.directory and f"embedded in {address.directory}"
    return [one for at, info in nodes.items() for one in judge_redis(own or f"at {at}", info)]


def judge_redis(place: str, info: Mapping[str, Any]) -> list[Result]:
    name = f"Redis {place}"
    if troubles := [(state, f"{name} {what}") for state, what in _troubles(info)]:
        return [(OK, f"{name} answers ({_version(info)})."), *troubles]
    return [(OK, f"{name} answers ({_version(info)}), logs its writes and evicts nothing.")]


def _version(info: Mapping[str, Any]) -> str:
    valkey = info.get("valkey_version")
    return f"Valkey {valkey}" if valkey else f"version {info['redis_version']}"


def _troubles(info: Mapping[str, Any]) -> Iterator[Result]:
    if info.get("role") == "slave":
        yield BROKEN, "is a replica. Point REDIS_URL at the primary, or at its sentinels."
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        yield BROKEN, "cannot write to its disk. Free some space there, and see its log."
    if not info.get("aof_enabled"):
        loss = "so a restart loses the jobs since its last snapshot"
        yield WARNING, f"has no append-only file, {loss}. Set `appendonly yes` in its config."
    limit, used = info.get("maxmemory", 0), info.get("used_memory", 0)
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        advice = "Set `maxmemory-policy noeviction` in its config."
        state, when = (BROKEN, "when it is full") if limit else (WARNING, "once it has a maxmemory")
        yield state, f"deletes jobs {when} ({policy}). {advice}"
    if limit and used >= limit * _NEARLY_FULL:
        state = BROKEN if used >= limit else WARNING
        yield state, f"uses {used / limit:.0%} of its memory. Raise its `maxmemory`."


async def _stores(settings: BaseSettings) -> list[Result]:
    if not FleetSettings(settings).FLEET_STORE:
        return [(OK, "FLEET_STORE is not set, so items go only to the project's pipelines.")]
    # The brokers among them have their own check.
    databases = [store for store in build_stores(settings) if isinstance(store, Store)]
    return list(await asyncio.gather(*map(_store, databases)))


async def _store(store: Store) -> Result:
    store.create = False
    if isinstance(store, SQLiteStore) and (blocked := _unwritable(store.path)):
        return BROKEN, f"Cannot write to {blocked}. Choose another FLEET_DIR or FLEET_STORE."
    try:
        await store.open()
    except FleetError as error:
        return BROKEN, str(error)
    finally:
        await store.close()
    return OK, f"{store.description} can be used."


async def _evidence(settings: BaseSettings) -> list[Result]:
    values = FleetSettings(settings)
    if values.FLEET_EVIDENCE == "off" or not values.FLEET_STORE:
        return []
    storage = warc_storage(settings, "doctor")
    place = storage.location.removesuffix("/doctor")
    for verb, action in (("read", storage.names), ("write and delete", storage.try_writing)):
        try:
            await asyncio.to_thread(action)
        except OSError as error:
            advice = "Check FLEET_EVIDENCE_STORE and, for S3, the AWS_* settings."
            return [(BROKEN, f"Cannot {verb} the evidence in {place} ({error}). {advice}")]
    return [(OK, f"Evidence goes to {place}.")]


def _unwritable(file: Path) -> Path | None:
    folder = next(parent for parent in file.parents if os.path.exists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        return folder
    return file if file.exists() and not os.access(file, os.W_OK) else None
