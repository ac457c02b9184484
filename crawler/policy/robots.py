"""How much of a robots.txt counts, and words for a refusal. The parser decides what is refused."""

import re

#: RFC 9309 asks that at least 500 KiB be read.
LARGEST_FILE = 512 * 1024


def is_unreachable(status: int) -> bool:
    """Whether an answer leaves it unknown what the site allows."""
    return status >= 500 or status == 429


def whole_lines(body: bytes) -> bytes:
    """The part of a file that is read. Half a line would be another rule than the site's."""
    if len(body) <= LARGEST_FILE:
        return body
    return body[: max(body.rfind(end, 0, LARGEST_FILE + 1) for end in (b"\n", b"\r")) + 1]


def refusing_rule(text: str, agent: str, path: str) -> str:
    """The lines that most likely refuse ``path`` to ``agent``."""
    groups: dict[str, list[str]] = {}
    names: list[str] = []
    in_rules = False
    for line in text.splitlines():
        field, _, value = (part.strip() for part in line.partition("#")[0].partition(":"))
        if field.lower() == "user-agent":
            names, in_rules = [*([] if in_rules else names), value], False
            groups.setdefault(value, [])
        elif field.lower() in {"allow", "disallow"}:
            in_rules = True
            for name in names if field.lower() == "disallow" and value else ():
                groups[name].append(value)
    name = max((n for n in groups if n.lower() in agent.lower()), key=len, default="*")
    rules = [rule for rule in groups.get(name, ()) if path.startswith(re.split("[*$]", rule)[0])]
    return f"User-agent: {name}" + (f", Disallow: {max(rules, key=len)}" if rules else "")


def explain_refusal(text: str, origin: str, agent: str, path: str) -> str:
    terms = re.search(r"^\s*#.*terms.*?(https?://\S+)", text, re.IGNORECASE | re.MULTILINE)
    where = f"are at {terms[1]}" if terms else "of use say who may collect its pages"
    return (
        f"{origin}/robots.txt refuses this crawler ({refusing_rule(text, agent, path)}), which "
        f'calls itself "{agent}". The site\'s terms {where}'
    )
