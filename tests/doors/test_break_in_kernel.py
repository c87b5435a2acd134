"""`--break` and `breakpoint()` in a real kernel, whose debugger swallows an interrupt."""

import re
import time
from queue import Empty

import pytest

from ..jupyter import bare_kernel

STOP, END_OF_INPUT = object(), "\x04"
CELL = """%%autograd_watch --view text -o trace {}
x = torch.ones(2, requires_grad=True)
y = x.exp(); {}
y += 1
z = y * 2
done = True
z.sum().backward()"""
BREAK, OWN = CELL.format("--break", "done = False"), CELL.format("", "breakpoint()")
FINDINGS = "print([(str(f.kind), f.write.lineno) for f in trace.findings], list(trace.gaps))"


class Prompted:
    def __init__(self, manager, client):
        self._manager, self._client = manager, client

    def run(self, cell, *answers):
        """What the cell prints and raises. Each answer must be asked for, and no more."""
        answers, printed = list(answers), ""
        sent = self._client.execute(cell, allow_stdin=bool(answers), stop_on_error=False)
        for _ in range(2400):
            try:
                message = self._client.get_iopub_msg(timeout=0.05)
            except Empty:
                if self._client.stdin_channel.msg_ready():
                    self._client.get_stdin_msg()
                    assert answers, printed
                    self._answer(answers.pop(0))
                continue
            content = message["content"]
            printed += content.get("text", "") + "\n".join(content.get("traceback", ()))
            if content.get("execution_state") == "idle":
                if message["parent_header"].get("msg_id") == sent:
                    assert not answers, printed
                    return re.sub(r"\x1b\[[\d;]*m", "", printed)
        raise TimeoutError(printed)

    def _answer(self, answer):
        if answer is STOP:
            time.sleep(0.2)  # until the kernel waits for the answer
            self._manager.interrupt_kernel()
        else:
            self._client.input(answer)


@pytest.fixture(scope="module")
def kernel():
    with bare_kernel(120) as (manager, client):
        prompted = Prompted(manager, client)
        prompted.run("%load_ext inplace_magic\nimport sys, torch")
        prompted.run("sys.breakpointhook = sys.__breakpointhook__")  # and not debugpy's
        yield prompted


def shows_our_frames(printed):
    return re.search(r"inplace_magic[/\\]\w+[/\\]\w+\.py", printed)


@pytest.mark.parametrize("leave", [STOP, END_OF_INPUT, "quit"], ids=["stop", "eof", "quit"])
@pytest.mark.parametrize("steps", [0, 1])
def test_stop_and_the_end_of_input_act_as_quit(kernel, steps, leave):
    printed = kernel.run(BREAK, *["next"] * steps, leave)
    assert "KeyboardInterrupt: left the debugger" in printed and not shows_our_frames(printed)
    left = kernel.run("print(y._version, done, trace.complete, sys.gettrace())")
    assert left == f"{steps} False True None\n"


def test_a_front_end_that_takes_no_input_quits(kernel):
    assert "KeyboardInterrupt: left the debugger" in kernel.run(BREAK)
    assert kernel.run("print(y._version, trace.complete)") == "0 True\n"


@pytest.mark.parametrize("cell", [BREAK, OWN], ids=["break", "breakpoint"])
@pytest.mark.parametrize("command", ["next", "step"])
def test_stepping_leaves_the_one_right_card(kernel, cell, command):
    printed = kernel.run(cell, command, "where", command, "continue")
    assert not shows_our_frames(printed)
    assert kernel.run(FINDINGS) == "[('saved-overwritten', 4)] []\n"


def test_stop_at_the_users_own_breakpoint_goes_on_as_it_does_unwatched(kernel):
    for cell in (OWN.partition("\n")[2], OWN):
        assert "modified by an inplace operation" in kernel.run(cell, STOP)
    assert kernel.run(FINDINGS) == "[('saved-overwritten', 4)] []\n"
