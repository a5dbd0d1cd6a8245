"""How often agents met an error, from the records of their searches and of their failed commands."""

from collections.abc import Iterable

from kbwire.keeper.messages import UsageRecord

_SAME_MEETING_SECONDS = 600


def meetings(uses: Iterable[UsageRecord]) -> list[UsageRecord]:
    """Keep one record for each time that an agent met an error. They come oldest first.

    A search that is repeated at once, or that follows the failed command, is the same meeting.
    """
    found: list[UsageRecord] = []
    latest: dict[tuple[str, str], tuple[int, UsageRecord]] = {}
    for use in uses:
        if not (use.signature or (use.match == "same" and use.fix)):
            continue
        key = (use.agent, use.signature or use.fix)
        number, last = latest.get(key, (0, None))
        if (
            last
            and use.time - last.time <= _SAME_MEETING_SECONDS
            and (use.session == last.session or (last.event, use.event) == ("error", "search"))
        ):
            if found[number].match == use.match:
                found[number] = found[number]._replace(fix=found[number].fix or use.fix)
        else:
            number = len(found)
            found.append(use)
        latest[key] = number, use
    return found
