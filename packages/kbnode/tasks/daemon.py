"""The task service as a process."""

import asyncio
import json
from contextlib import suppress

from kbnode import serving
from kbnode.tasks.control import LONGEST_LINE, Control
from kbnode.tasks.files import PIECE_BYTES
from kbnode.tasks.news import News
from kbnode.tasks.places import TaskPlaces
from kbnode.tasks.queues import Queues
from kbnode.tasks.running import RunningTasks
from kbnode.tasks.settling import Settling
from kbnode.tasks.workers import Workers

TICK_SECONDS = 1.0


def run(places: TaskPlaces) -> None:
    serving.prepare_process()

    async def main() -> None:
        await serve(places, serving.set_on_signal())

    asyncio.run(main())


async def serve(places: TaskPlaces, stopping: asyncio.Event) -> None:
    news, settling = News(), Settling(places.counts_socket)
    running = RunningTasks(places.running, settling)
    queues = Queues(places, news, running.resume)
    queues.all()
    running.withdraw_the_rest()
    # A worker repeats whatever a stop cuts off, so nothing is waited for.
    workers = await serving.listen(
        Workers(queues, running, settling).handle,
        json.loads(places.address.read_bytes()),
        buffer_bytes=PIECE_BYTES // 4,
        stop_seconds=0.1,
        most_headers=16,
        longest_header=256,
    )
    control = Control(queues, running, settling, news)
    server = await asyncio.start_unix_server(control.serve, places.socket, limit=LONGEST_LINE, backlog=1024)
    while not stopping.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), TICK_SECONDS)
        present = set(queues.all().values())
        running.pass_time(TICK_SECONDS, present)  # however long the tick really took
        settling.retry(present)
    server.close()
    await workers.cleanup()
