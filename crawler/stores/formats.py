"""The values of a schema's ``format`` that check meaning: times, money, units and real text."""

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

# ISO 4217's currencies, funds and metals, with those withdrawn since 2023 for older captures.
CURRENCIES = frozenset(
    """AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BOV BRL BSD BTN
    BWP BYN BZD CAD CDF CHE CHF CHW CLF CLP CNY COP COU CRC CUC CUP CVE CZK DJF DKK DOP DZD EGP ERN
    ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF IDR ILS INR IQD IRR ISK JMD
    JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK MNT MOP
    MRU MUR MVR MWK MXN MXV MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON
    RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SLL SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP
    TRY TTD TWD TZS UAH UGX USD USN UYI UYU UYW UZS VED VES VND VUV WST XAD XAF XAG XAU XCD XCG XDR
    XOF XPD XPF XPT XSU XUA YER ZAR ZMW ZWG ZWL""".split()  # noqa: SIM905
)
UNITS = frozenset(
    """each pair dozen pack mg g kg t oz lb ml cl l m3 fl_oz pt qt gal mm cm m km in ft yd mi
    m2 ft2 ha s min h day week month year wh kwh""".split()  # noqa: SIM905
)

_UTC_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|\+00:00)", re.ASCII)
_DECIMAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?", re.ASCII)
_HTTP_URL = re.compile(r"https?://[^\s/?#]+([/?#].*)?", re.IGNORECASE)
# These must be the whole text: "Access denied to flood victims" is a headline.
_PLACEHOLDER = re.compile(
    r"n/a|null|none|undefined|nan|tbd|untitled|placeholder|loading|please wait|\[object object\]"
    r"|\{\{[^{}]*\}\}|\$\{[^{}]*\}|just a moment|one moment,? please|access denied"
    r"|attention required!?( \| cloudflare)?|are you a (robot|human)|robot check|captcha"
    r"|pardon our interruption|(error )?(40[34]|50[023])\W+(forbidden|not found|bad gateway"
    r"|internal server error|service unavailable)|page not found|too many requests|"
)
# These must open the text, and it must be short: an article may well quote them.
_CHALLENGE = re.compile(
    r"lorem ipsum dolor|checking (your browser before|if the site connection is secure)"
    r"|(please )?(enable|turn on) (javascript|js|cookies)( and [a-z ]+)?"
    r"( to continue| to view|\.|$)"
    r"|you need to enable javascript|javascript is (disabled|required)( in your| to |\.|$)"
    r"|(please )?verify(ing)? (that )?you are (a )?human|our systems have detected unusual traffic"
    r"|sorry, you have been blocked|request unsuccessful\. incapsula"
)
_LONGEST_CHALLENGE = 1000


def is_real_text(text: str) -> bool:
    if len(text) > _LONGEST_CHALLENGE:
        return not text.isspace()
    text = " ".join(text.lower().split())
    return not (_PLACEHOLDER.fullmatch(text.strip(" .…!?-\u2013\u2014")) or _CHALLENGE.match(text))


def is_utc_time(text: str) -> bool:
    try:
        return bool(_UTC_TIME.fullmatch(text) and datetime.fromisoformat(text))
    except ValueError:
        return False


class Format(NamedTuple):
    """A value of a schema's ``format``: its check, and what an error says of it."""

    check: Callable[[str], Any]
    #: Completes "X is not ...".
    expected: str


FORMATS = {
    "currency": Format(CURRENCIES.__contains__, "an ISO 4217 code such as EUR"),
    "decimal": Format(_DECIMAL.fullmatch, "an exact decimal such as 12.50"),
    "http-url": Format(_HTTP_URL.fullmatch, "an absolute http or https URL"),
    "real-text": Format(is_real_text, "real text: it is blank, a placeholder or a challenge"),
    "unit": Format(UNITS.__contains__, "a known unit such as kg, l or each"),
    "utc-time": Format(is_utc_time, "a time in UTC such as 2025-01-31T09:30:00Z"),
}
