from tests.vault.clients.conftest import user  # noqa: F401
