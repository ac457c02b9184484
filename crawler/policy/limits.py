"""How hard the fleet may press a host."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Limits:
    """The delay, concurrency and rate of one host, for the whole fleet."""

    delay: float = 0
    concurrency: int = 8
    #: The share of the delay by which a gap may be shorter or longer.
    jitter: float = 0
    #: Requests a second of the token bucket, or 0 for no bucket.
    rate: float = 0
    burst: int = 1

    @property
    def interval(self) -> float:
        return 1 / self.rate if self.rate else 0

    def __str__(self) -> str:
        text = f"{self.concurrency} at a time, {self.delay:g} s apart"
        if self.delay and self.jitter:
            text += f" (±{self.jitter:.0%})"
        return f"{text}, {self.rate:g} a second in bursts of {self.burst}" if self.rate else text


@dataclass(frozen=True)
class AutoThrottle:
    """Scrapy's ``AUTOTHROTTLE_*`` settings, which Redis applies to each host's shared delay."""

    start: float
    longest: float
    concurrency: float


@dataclass(frozen=True)
class Politeness:
    """The limits of all hosts: the default, and its exceptions."""

    default: Limits = Limits()
    #: For each host in a domain, the domain itself included.
    domains: dict[str, Limits] = field(default_factory=dict)
    #: For exactly one host or download slot.
    slots: dict[str, Limits] = field(default_factory=dict)
    auto: AutoThrottle | None = None
    #: Seconds of failed probes after which a host's jobs become dead letters.
    give_up_after: float = 300
    #: For all the hosts at one IP address together.
    per_address: Limits | None = None
