"""The private keys that Scrapy's proxy middleware keeps in a request's ``meta``."""

#: Set if the proxy came from ``https_proxy`` or the like.
FROM_ENVIRONMENT = "_scheme_proxy"
#: The proxy for which the request's ``Proxy-Authorization`` header is meant.
AUTHORISED_FOR = "_auth_proxy"
