"""The insides of Scrapy's cookie middleware and of the standard library's cookie jar."""

from http.cookiejar import Cookie, CookieJar

from scrapy.downloadermiddlewares.cookies import CookiesMiddleware


class BaseCookiesMiddleware(CookiesMiddleware):
    """Scrapy's cookie middleware, with the steps that a subclass needs under public names."""

    request_cookies = CookiesMiddleware._get_request_cookies
    log_sent = CookiesMiddleware._debug_cookie
    log_received = CookiesMiddleware._debug_set_cookie


def by_domain(jar: CookieJar) -> dict[str, dict[str, dict[str, Cookie]]]:
    """A jar's cookies by domain, path and name. The public way walks through all of them."""
    return jar._cookies  # type: ignore[attr-defined]


def other_attributes(cookie: Cookie) -> dict[str, str | None]:
    """HttpOnly, SameSite and the like, in lower case. The public way needs the site's spelling."""
    return {name.lower(): value for name, value in cookie._rest.items()}  # type: ignore[attr-defined]
