"""A watched cell under ipykernel's debugger, which JupyterLab and VS Code both drive."""

from itertools import count

import pytest

from ..conftest import CAN_MONITOR
from ..jupyter import bare_kernel

CELL = """%%autograd_watch --view none -o trace
x = torch.ones(2, requires_grad=True)
y = x.exp()
y += 1
y.sum().backward()"""


class Debugged:
    def __init__(self, client):
        self._client, self._numbers = client, count(1)
        self.stops = []

    def ask(self, command, **arguments):
        request = {"type": "request", "seq": next(self._numbers), "command": command}
        message = self._client.session.msg("debug_request", {**request, "arguments": arguments})
        self._client.control_channel.send(message)
        return self._client.control_channel.get_msg(timeout=60)["content"].get("body")

    def run(self, cell):
        """What the cell prints and raises. Each breakpoint notes the line and `y`'s version."""
        # After an error, a kernel would otherwise drop a cell that arrives at once.
        sent, printed = self._client.execute(cell, stop_on_error=False), ""
        while True:
            message = self._client.get_iopub_msg(timeout=120)
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                printed += content["text"]
            elif kind == "error":
                printed += f"{content['ename']}: {content['evalue']}\n"
            elif kind == "debug_event" and content["event"] == "stopped":
                self._look(content["body"]["threadId"])
            elif content.get("execution_state") == "idle":
                if message["parent_header"].get("msg_id") == sent:
                    return printed

    def _look(self, thread):
        frame = self.ask("stackTrace", threadId=thread)["stackFrames"][0]
        answer = self.ask("evaluate", expression="y._version", frameId=frame["id"], context="watch")
        self.stops.append((frame["line"], answer["result"]))
        self.ask("continue", threadId=thread)


@pytest.fixture
def kernel():
    with bare_kernel(60) as (_, client):
        yield Debugged(client)


def test_it_is_checked_with_no_warning_and_a_breakpoint_stops_it_once(kernel):
    kernel.ask("initialize", adapterID="", pathFormat="path", linesStartAt1=True)
    kernel.ask("attach")
    kernel.run("%load_ext inplace_magic\nimport torch")
    path = kernel.ask("dumpCell", code=CELL)["sourcePath"]
    kernel.ask("setBreakpoints", source={"path": path}, breakpoints=[{"line": 4}])
    kernel.ask("configurationDone")
    printed = kernel.run(CELL)
    assert "modified by an inplace operation" in printed
    assert "PYDEV DEBUGGER WARNING" not in printed
    assert kernel.stops == ([(4, "0")] if CAN_MONITOR else [])
    assert kernel.run("print(trace.findings[0].write.lineno, trace.complete)") == "4 True\n"
