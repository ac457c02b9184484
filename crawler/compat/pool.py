"""aiohttp's connection pool, with a bound on the idle connections that it lacks."""

from collections import OrderedDict
from typing import ClassVar

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.client_reqrep import ConnectionKey


class BoundedConnector(aiohttp.TCPConnector):
    """A connector that closes the longest idle connection to make room for another.

    The bound is for all connectors together, because they share the process's descriptors.
    """

    most_idle: ClassVar[int] = 256
    #: Oldest first. One that was since used again or closed stays until its turn comes.
    released: ClassVar[OrderedDict[ResponseHandler, tuple["BoundedConnector", ConnectionKey]]] = (
        OrderedDict()
    )

    def _release(
        self, key: ConnectionKey, protocol: ResponseHandler, *, should_close: bool = False
    ) -> None:
        super()._release(key, protocol, should_close=should_close)
        self.released.pop(protocol, None)
        if protocol.is_connected():
            self.released[protocol] = (self, key)
            self.close_idle(keep=self.most_idle)

    @classmethod
    def close_idle(cls, keep: int) -> None:
        while len(cls.released) > keep:
            protocol, (connector, key) = cls.released.popitem(last=False)
            idle = connector._conns.get(key)
            if idle and (entry := next((one for one in idle if one[0] is protocol), None)):
                idle.remove(entry)
                if not idle:
                    del connector._conns[key]
                # An orderly end of TLS would hold the descriptor until the server answers.
                protocol.abort()
