from concurrent.futures import ThreadPoolExecutor

from kbfleet.errors import KbfleetError


def at_once(work, items):
    """What each call returned, or the KbfleetError that it raised."""
    with ThreadPoolExecutor(len(items)) as pool:
        futures = [pool.submit(work, item) for item in items]
    return [error if isinstance(error := one.exception(), KbfleetError) else one.result() for one in futures]
