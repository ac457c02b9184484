"""Recognises a response that is not the page that was asked for."""

import re

#: Interstitials are small, so a long page that only talks about one is left alone.
LONGEST_INTERSTITIAL = 100_000
_TITLE = re.compile(rb"<title[^>]{0,100}>\s*([^<]{0,200})", re.IGNORECASE)
_CHALLENGE_TITLE = re.compile(
    rb"(just a moment|attention required!? \| cloudflare|pardon our interruption|ddos-guard"
    rb"|are you a (ro)?bot|are you (a )?human|robot check|robot or human|human verification"
    rb"|(please )?verify (that )?you(.{1,6}re| are) (a )?human|making sure you.{1,6}re not a bot"
    rb"|checking your browser( before accessing.*)?|access to this page has been denied"
    rb"|vercel security checkpoint)[\s.!?\xe2\x80\xa6]*",
    re.IGNORECASE,
)
# Only what the blocking page itself has: vendors also put scripts into ordinary pages.
_CHALLENGE_MARKS = (
    b"_cf_chl_opt",
    b"captcha-delivery.com/",
    b'id="px-captcha"',
    b'id="cf-challenge',
)
_LOGIN_PATH = re.compile(r"(^|[/_.-])(log|sign)[-_]?(in|on)\b|/(auth|sso)\b", re.IGNORECASE)
_LOGIN_TITLE = re.compile(rb"(please )?(log|sign) ?(in|on)\b", re.IGNORECASE)
_PASSWORD_FIELD = re.compile(rb"type=[\"']?password", re.IGNORECASE)
_EMPTY_MARKUP = re.compile(
    rb"(?:\s|<!doctype[^>]*>|</?(?:html|head|body)\b[^>]*>)*+", re.IGNORECASE
)


def is_sign_in_path(path: str) -> bool:
    # Every page is asked, and these words rule most out in a tenth of the pattern's time.
    text = path.lower()
    may_be = "log" in text or "sign" in text or "auth" in text or "sso" in text
    return may_be and bool(_LOGIN_PATH.search(path))


def classify_page(body: bytes, asked_path: str, final_path: str) -> str | None:
    """The failure class of an HTML response, or None if it looks like a real page."""
    if len(body) > LONGEST_INTERSTITIAL:
        return None
    if _EMPTY_MARKUP.fullmatch(body):
        return "empty_page"
    found = _TITLE.search(body, 0, 8192)
    title = found[1] if found else b""
    if _CHALLENGE_TITLE.fullmatch(title) or any(mark in body for mark in _CHALLENGE_MARKS):
        return "challenge"
    if (
        (_LOGIN_TITLE.match(title) or (final_path != asked_path and _LOGIN_PATH.search(final_path)))
        and not _LOGIN_PATH.search(asked_path)
        and _PASSWORD_FIELD.search(body)
    ):
        return "login_page"
    return None
