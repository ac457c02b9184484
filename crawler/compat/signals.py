"""Sends Scrapy's signals without working out each receiver's arguments every time.

A page sends a dozen, most of them to nobody.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from inspect import CO_COROUTINE, CO_VARKEYWORDS, isawaitable
from types import MethodType
from typing import Any

from pydispatch import dispatcher
from pydispatch.robustapply import robustApply
from scrapy.exceptions import StopDownload
from scrapy.signalmanager import SignalManager
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.python import global_object_name
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from crawler.compat.stock import is_stock, replace

logger = logging.getLogger("scrapy.utils.signal")

Receiver = Callable[..., Any]
Answers = list[tuple[Any, Any]]
_ANY = dispatcher.Any
_NOBODY: dict[object, list[Any]] = {}


def receivers(sender: object, signal: object) -> list[Receiver]:
    """Those that are connected at this moment, in the order in which they are called."""
    return list(dispatcher.liveReceivers(_connected(sender, signal)))


def _connected(sender: object, signal: object) -> Iterable[Any]:
    own = dispatcher.connections.get(id(sender), _NOBODY)
    if _ANY in own or id(_ANY) in dispatcher.connections:
        return dispatcher.getAllReceivers(sender, signal)
    return own.get(signal, ())


def quicken_signals(manager: SignalManager) -> None:
    if not is_stock(manager, "send_catch_log", "send_catch_log_async"):
        return
    stock_async = manager.send_catch_log_async

    def send(signal: object, **named: Any) -> Answers:
        if not (connected := _connected(named.setdefault("sender", manager.sender), signal)):
            return []
        named["signal"], quiet = signal, named.pop("dont_log", ())
        answers = []
        for receiver in dispatcher.liveReceivers(connected):
            try:
                answer = _call(receiver, named)
                if answer is not None and isinstance(answer, Deferred):
                    _log("Cannot return deferreds from signal handler", receiver, named, False)
            except _unlogged(quiet):
                answer = Failure()
            except Exception:
                answer = Failure()
                _log("Error caught on signal handler", receiver, named, True)
            answers.append((receiver, answer))
        return answers

    async def send_async(signal: object, **named: Any) -> Answers:
        """Scrapy starts a task for each receiver, which only a coroutine needs."""
        called = receivers(named.setdefault("sender", manager.sender), signal)
        if "dont_log" in named or not all(map(_is_plain_method, called)):
            return await stock_async(signal, **named)
        named["signal"], waits = signal, []
        answers: Answers = []
        for receiver in called:
            try:
                answer = _call(receiver, named)
            except Exception as error:
                answer = error
                _log("Error caught on signal handler", receiver, named, True)
            if answer is not None and isawaitable(answer):
                waits.append(_wait(answers, len(answers), named))
            answers.append((receiver, answer))
        if waits:
            await asyncio.gather(*waits, return_exceptions=True)
        return answers

    replace(manager, send_catch_log=send, send_catch_log_async=send_async)


async def _wait(answers: Answers, at: int, named: dict[str, Any]) -> None:
    receiver, answer = answers[at]
    try:
        answer = await ensure_awaitable(answer, _warn=global_object_name(receiver))
    except Exception as error:
        answer = error
        _log("Error caught on signal handler", receiver, named, True)
    answers[at] = receiver, answer


def _is_plain_method(receiver: Receiver) -> bool:
    code = getattr(receiver, "__code__", None) if type(receiver) is MethodType else None
    return code is not None and not code.co_flags & CO_COROUTINE


def _call(receiver: Receiver, named: dict[str, Any]) -> Any:
    code = getattr(receiver, "__code__", None) if type(receiver) is MethodType else None
    if code is None or code.co_flags & CO_VARKEYWORDS:
        return robustApply(receiver, **named)
    return receiver(**{n: named[n] for n in code.co_varnames[1 : code.co_argcount] if n in named})


def _unlogged(quiet: Any) -> tuple[type[BaseException], ...]:
    return (StopDownload, *(quiet if isinstance(quiet, Sequence) else (quiet,)))


def _log(what: str, receiver: Receiver, named: dict[str, Any], with_traceback: bool) -> None:
    logger.error(
        f"{what}: %(receiver)s",
        {"receiver": receiver},
        exc_info=with_traceback,
        extra={"spider": named.get("spider")},
    )
