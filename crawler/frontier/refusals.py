"""Reads Redis's errors: which ones pass, and what to tell the user of the others."""

from redis import exceptions

from crawler.errors import FleetError
from crawler.frontier.address import Address
from crawler.frontier.cluster import is_moving

FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
_FROM_A_REPLICA = ("READONLY", "MASTERDOWN", "UNBLOCKED", "cannot be used with replica")
_PASSING = ("BUSY", "LOADING", "MISCONF", "NOREPLICAS", *_FROM_A_REPLICA)
# As a Cluster's first contact and a script report it.
_FORBIDDEN = ("no permissions", "ACL failure", "user executing the script")


def is_forbidden(error: Exception) -> bool:
    """Whether the user's ACL lacks a command or a key."""
    is_plain = isinstance(error, exceptions.NoPermissionError)
    return is_plain or any(words in str(error) for words in _FORBIDDEN)


def is_from_a_replica(error: Exception) -> bool:
    is_plain = isinstance(error, exceptions.ReadOnlyError | exceptions.MasterDownError)
    return is_plain or any(words in str(error) for words in _FROM_A_REPLICA)


def may_pass(error: Exception) -> bool:
    """Whether to wait and call again. Any other refusal is a bug or a wrong set-up."""
    if type(error) is exceptions.ResponseError:
        return any(words in str(error) for words in _PASSING)
    return not (is_forbidden(error) or isinstance(error, exceptions.DataError))


def forbidden(address: Address, what: object) -> FleetError:
    return FleetError(
        f"The ACL of Redis at {address} denies its user a right ({what}). A worker needs the keys "
        "fleet:* and its seed list, and the commands of the ACL SETUSER line in docs/redis.md."
    )


def explain(address: Address, error: Exception) -> FleetError:
    """The error of a caller that waits no longer."""
    if is_forbidden(error):
        return forbidden(address, error)
    if is_moving(error):
        return FleetError(
            f"Redis at {address} is moving a slot that this needs to another node. Try again when "
            "that is done. If the move was cut off, complete it with `redis-cli --cluster fix`."
        )
    if isinstance(error, exceptions.OutOfMemoryError):
        return FleetError(f"Redis at {address} is full. Raise its maxmemory.")
    advice = "Check REDIS_URL, or unset it to use the embedded server."
    if isinstance(error, exceptions.AuthenticationError):
        advice = "Check the user and password in REDIS_URL."
    cause = "no primary found" if address.sentinels else str(error).rstrip(".")
    return FleetError(f"Cannot reach Redis at {address} ({cause}). {advice}")
