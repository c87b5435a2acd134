"""Which memory may be read at any moment, and that we hold no array that the user may resize."""

import io
import mmap

import numpy as np
import pytest
import torch

from inplace_magic.compat.storages import Unmoved, array_is_owned, is_owned


def exported():
    tensor = torch.ones(4)
    tensor.numpy()
    return tensor


def loaded():
    file = io.BytesIO()
    torch.save(torch.ones(4), file)
    file.seek(0)
    return torch.load(file)


def mapped_array():
    return np.frombuffer(mmap.mmap(-1, 16), dtype=np.float32)


@pytest.mark.parametrize(
    ("make", "owned"),
    [
        (lambda: torch.ones(4), True),
        (exported, True),
        (loaded, True),
        (lambda: torch.from_numpy(np.ones(4)), True),
        (lambda: torch.as_tensor(np.ones((4, 4))[1:].T), True),
        (lambda: torch.from_numpy(torch.ones(4).numpy()), True),
        (lambda: torch.from_numpy(mapped_array()), False),
        (lambda: torch.from_numpy(torch.from_numpy(mapped_array()).numpy()), False),
        (lambda: torch.frombuffer(mmap.mmap(-1, 16), dtype=torch.float32), False),
        (lambda: torch.from_dlpack(mapped_array()), False),
    ],
)
def test_only_an_allocator_or_an_array_counts_as_an_owner(make, owned):
    tensor = make()
    assert is_owned(tensor.untyped_storage()) is owned
    assert array_is_owned(tensor.numpy()) is owned


@pytest.mark.parametrize("size", [2, 1 << 20])
def test_an_array_that_is_resized_by_force_owns_the_storage_no_more(size):
    array = np.ones(1000)
    storage = torch.from_numpy(array[::2]).untyped_storage()
    unmoved = Unmoved(storage)
    assert is_owned(storage) and unmoved.holds_for(storage)
    array.resize(size, refcheck=False)
    assert not unmoved.holds_for(storage)
    assert not is_owned(storage) or storage.data_ptr() == array.ctypes.data and size > 1000


@pytest.mark.parametrize(
    "cell",
    [
        "a = np.ones(4)\na.resize(8)",
        "a = np.ones(4)\nfor n in (6, 8): a.resize(n)",
        "a = np.ones(4)\n(lambda: a.resize(8))()",
        "a = np.ones(4)\n[a.resize(n) for n in (6, 8)]",
        "box = {'a': np.ones(4)}\nbox['a'].resize((8,))\na = box['a']",
        "def grown():\n    a = np.ones(4)\n    t = torch.ones(2)\n    t += 1\n    a.resize(8)\n"
        "    return a\na = grown()",
    ],
)
def test_an_array_can_be_resized(shell, watched, cell):
    if not shell.run_cell(cell).success:
        pytest.skip("NumPy refuses this unwatched too, as it may on Python 3.14")
    run = watched(cell)
    assert run.error is None and run.ns["a"].tolist() == [1] * 4 + [0] * 4


def test_a_resize_that_numpy_refuses_is_still_refused(watched):
    assert isinstance(watched("a = np.ones(4)\nb = a\na.resize(8)").error, ValueError)


def test_torchs_own_shared_memory_is_still_compared_once_numpy_has_it(watched):
    run = watched("""
        x, w = torch.ones(2, requires_grad=True), torch.ones(2).share_memory_()
        loss = (x * w).sum()
        w.numpy()[:] = 3
        loss.backward()""")
    assert (run.finding.write.lineno, run.finding.off_by) == (4, {"x": pytest.approx(2)})
