from tests.stores.conftest import mongodb, postgresql, store, store_url  # noqa: F401
