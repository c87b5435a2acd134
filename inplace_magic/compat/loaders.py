"""What a `DataLoader` runs, and its workers as played within a trial's own process.

A spawned worker would be outside the seal. Each played one has its own copy of the data set and its
own random state, so the batches are those that real workers give.
"""

from __future__ import annotations

import contextlib
import inspect
import io
import multiprocessing
import pickle
import random
import sys
from collections import deque
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any

import torch
from torch.utils.data import DataLoader, _DatasetKind, dataloader
from torch.utils.data._utils import worker as worker_module
from torch.utils.data._utils.fetch import _IterableDatasetFetcher, _MapDatasetFetcher

from .modes import hidden_from_modes

_WRAPPED = ("dataset", "datasets", "transform", "transforms", "target_transform")
_FETCHES = _MapDatasetFetcher.fetch.__code__, _IterableDatasetFetcher.fetch.__code__


def run_by_persistent_workers(loader: Any) -> Iterator[Any]:
    """The data sets, transforms and collator of a loader whose workers outlive an epoch."""
    own = vars(loader)
    if not (own.get("persistent_workers") and own.get("num_workers")):
        return
    pending, seen = [own.get("dataset"), own.get("collate_fn")], set()
    for part in pending:
        if id(part) not in seen:
            seen.add(id(part))
            yield part
            found = (inspect.getattr_static(part, name, None) for name in _WRAPPED)
            pending += [item for each in found for item in (each if type(each) is list else [each])]


def fetched_from(frame: FrameType) -> Any:
    """The data set that a frame of torch's is fetching a batch from, or None."""
    return frame.f_locals["self"].dataset if frame.f_code in _FETCHES else None


def play_spawned_workers() -> None:
    """From now on, a loader that would not fork its workers plays them."""
    usual = DataLoader._get_iterator

    def get_iterator(loader: Any) -> Any:
        if loader.num_workers == 0 or _would_fork(loader):
            return usual(loader)
        return _PlayedWorkers(loader)

    DataLoader._get_iterator = get_iterator  # type: ignore[method-assign, assignment]


def _would_fork(loader: Any) -> bool:
    context = loader.multiprocessing_context or multiprocessing
    return context.get_start_method() == "fork"


def _as_handed_to_a_worker(value: Any) -> Any:
    """A copy that shares only its tensors, as the one that a real worker unpickles does."""
    shared: list[Any] = []

    class SharingPickler(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            if not issubclass(type(part), torch.Tensor | type | FunctionType):
                return None
            shared.append(part)
            return len(shared) - 1

    class SharingUnpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return shared[number]

    SharingPickler(file := io.BytesIO()).dump(value)
    file.seek(0)
    return SharingUnpickler(file).load()


def _random_state() -> tuple[Any, ...]:
    numpy = sys.modules.get("numpy")
    return random.getstate(), torch.get_rng_state(), numpy and numpy.random.get_state()


def _set_random_state(state: tuple[Any, ...]) -> None:
    random.setstate(state[0])
    torch.set_rng_state(state[1])
    if state[2]:
        sys.modules["numpy"].random.set_state(state[2])


class _PlayedWorker:
    def __init__(self, loader: Any, number: int, base_seed: int) -> None:
        parts = loader.dataset, loader.collate_fn, loader.worker_init_fn
        dataset, self._collate, initialise = _as_handed_to_a_worker(parts)
        seed = base_seed + number
        self._info = worker_module.WorkerInfo(
            id=number, num_workers=loader.num_workers, seed=seed, dataset=dataset
        )
        self._random_state = _random_state()
        with self._running():
            random.seed(seed)
            torch.default_generator.manual_seed(seed)
            if numpy := sys.modules.get("numpy"):
                numpy.random.seed(worker_module._generate_state(base_seed, number))
            if initialise is not None:
                initialise(number)

    def begin_epoch(self, loader: Any) -> None:
        with self._running():
            self._fetcher = _DatasetKind.create_fetcher(
                loader._dataset_kind,
                self._info.dataset,
                loader._auto_collation,
                self._collate,
                loader.drop_last,
            )

    def fetch(self, indices: Any) -> Any:
        with self._running():
            return self._fetcher.fetch(indices)

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """A block that is as apart from the program, and from its watcher, as a process would be."""
        with hidden_from_modes():
            programs = _random_state()
            _set_random_state(self._random_state)
            worker_module._worker_info = self._info
            try:
                yield
            finally:
                worker_module._worker_info = None
                self._random_state = _random_state()
                _set_random_state(programs)


class _PlayedWorkers(dataloader._BaseDataLoaderIter):
    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        numbers = range(loader.num_workers)
        self._workers = [_PlayedWorker(loader, n, int(self._base_seed)) for n in numbers]
        self._reset(loader, first_iter=True)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        super()._reset(loader, first_iter)
        self._turns = deque(self._workers)
        for worker in self._workers:
            worker.begin_epoch(loader)

    def _next_data(self) -> Any:
        indices = self._next_index()
        while self._turns:
            worker = self._turns.popleft()
            with contextlib.suppress(StopIteration):  # its share of an `IterableDataset` has ended
                batch = worker.fetch(indices)
                self._turns.append(worker)
                return batch
        raise StopIteration
