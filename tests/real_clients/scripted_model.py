"""The lab's scripted model on loopback: it asks for the given tool calls, one a turn, then says "done"."""

import threading

from kblab.model.events import ToolCall
from kblab.model.script import Turn
from kblab.model.server import ModelServer


class ScriptedModel(ModelServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.calls = []
        # The agent's turns, as opposed to side requests such as for a title, which offer no tools.
        self.turns = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def admits(self, key):
        return True

    def turn(self, request):
        if not request.get("tools"):
            return Turn("done")
        self.turns.append(request)
        return Turn(ToolCall(f"call_{len(self.turns)}", *self.calls.pop(0)) if self.calls else "done")
