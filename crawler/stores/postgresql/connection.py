"""The connection to PostgreSQL: one user at a time, and made again after a fault."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import psycopg
from psycopg import AsyncConnection
from psycopg.conninfo import conninfo_to_dict

from crawler.errors import ConfigError
from crawler.stores.urls import describe

#: The URL's own options win over these.
_OPTIONS = {"application_name": "scrapy-fleet", "connect_timeout": 5, "client_encoding": "UTF8"}
_SILENCE_SECONDS = 60
_HAS_LZ4 = """SELECT 1 FROM pg_settings WHERE name = 'default_toast_compression'
    AND 'lz4' = ANY(enumvals) AND source = 'default'"""
# The timeout is for a frozen worker, which must not keep its locks.
_PREAMBLE = """SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '30s'"""
# Classes of SQLSTATE: bad data, a constraint, a limit, and an exception that a trigger raised.
_THE_RECORDS_FAULT = ("22", "23", "54", "P0")


class Connection:
    """A connection to PostgreSQL. It keeps no state between transactions, so a pooler may serve."""

    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = {**_OPTIONS, **conninfo_to_dict(url)}
            # The sign of a password with an unescaped character, which errors would then quote.
            valid = not any("@" in str(self._options.get(name)) for name in ("host", "dbname"))
        except psycopg.Error:
            valid = False
        if not valid or self._options.get("port", "").strip("0123456789,"):
            raise ConfigError(
                f"FLEET_STORE's URL for {describe(url)} is not valid. Write postgresql://"
                "USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode the password."
            )
        self._db: AsyncConnection[Any] | None = None
        self._turn = asyncio.Lock()
        #: What a transaction sets on the server that this connection leads to.
        self._compression: str | None = None

    async def connect(self) -> AsyncConnection[Any]:
        """A new one, which the caller closes."""
        # No prepared statements: their plans date from when the tables were empty.
        options = {"autocommit": True, "prepare_threshold": None, **self._options}
        if "," in options.get("host", "") and "target_session_attrs" not in options:
            # libpq takes the first host that answers, even a standby. Only a reader can use that.
            with suppress(psycopg.OperationalError):
                return await AsyncConnection.connect(target_session_attrs="primary", **options)
        return await AsyncConnection.connect(**options)

    @asynccontextmanager
    async def turn(self, silence: float | None = None) -> AsyncIterator[AsyncConnection[Any]]:
        async with self._turn:
            if self._db is None or self._db.closed:
                self._db, self._compression = await self.connect(), None
            # The driver has no timeout of its own for a server that stops answering.
            alarm = asyncio.get_running_loop().call_later(
                silence or _SILENCE_SECONDS, _cut, self._db
            )
            try:
                yield self._db
            except psycopg.Error as error:
                # After a failover this connection may lead to a server that is now read-only.
                if not is_rejection(error):
                    await self._db.close()
                raise
            finally:
                alarm.cancel()

    @asynccontextmanager
    async def transaction(
        self, silence: float | None = None
    ) -> AsyncIterator[AsyncConnection[Any]]:
        async with self.turn(silence) as db:
            if self._compression is None:
                # The default, pglz, is slow on long text. An administrator's own choice stays.
                has_lz4 = await (await db.execute(_HAS_LZ4)).fetchone()
                self._compression = "SET LOCAL default_toast_compression = lz4" if has_lz4 else ""
            async with db.transaction():
                try:
                    await db.execute(f"{_PREAMBLE};{self._compression}")
                except psycopg.errors.InvalidParameterValue as error:
                    # No record's fault: a pooler has led us to a server that lacks lz4.
                    raise psycopg.OperationalError(str(error)) from None
                yield db

    async def close(self) -> None:
        if self._db is not None:
            await self._db.close()


def is_rejection(error: psycopg.Error) -> bool:
    return (error.sqlstate or "").startswith(_THE_RECORDS_FAULT)


def _cut(db: AsyncConnection[Any]) -> None:
    with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(db.fileno())) as line:
        line.shutdown(socket.SHUT_RDWR)
