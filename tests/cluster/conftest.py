from tests.support.live import connect, fleet

__all__ = ["connect", "fleet"]
