"""Another process runs unwatched, so a run that starts one gets no all-clear."""

import pytest

START = """import multiprocessing, inplace_magic
fork = multiprocessing.get_context("fork")
def train(*_):
    y = torch.ones(2, requires_grad=True).exp()
    y.data += 1
    y.sum().backward()
"""
WAYS = [
    "child = fork.Process(target=train); child.start(); child.join()",
    "torch.multiprocessing.start_processes(train, start_method='fork')",
    "with fork.Pool(1) as pool: pool.apply(abs, (1,))",
]


@pytest.mark.parametrize("way", WAYS)
def test_a_started_process_is_said_to_be_unchecked(watched, way):
    run = watched(START + way)
    assert run.error is None and run.trace.findings == []
    assert not run.trace.complete
    assert "another process, on line 8 " in run.trace.gaps[0]


def test_a_watch_inside_the_process_finds_its_fault(watched):
    run = watched(
        START + "def watching(queue):\n"
        "    with inplace_magic.watch() as trace:\n"
        "        train()\n"
        "    queue.put([str(finding.kind) for finding in trace.findings])\n"
        "queue = fork.Queue()\n"
        "child = fork.Process(target=watching, args=(queue,))\n"
        "child.start(); kinds = queue.get(timeout=60); child.join()"
    )
    assert run.ns["kinds"] == ["silent-overwrite"]
