"""Running a function on each part of the data: in this process, on an executor, or on Dask."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar
from uuid import uuid4

import numpy as np

if TYPE_CHECKING:
    from distributed import Client

Part = TypeVar("Part")
Result = TypeVar("Result")
AnyExecutor: TypeAlias = "Executor | Client | None"
Progress = Callable[[int, int], None]
"""A callback that is given how many parts are done, and how many there are."""


class Workers(Generic[Part]):
    """Parts of a data set, and the running of a function on each.

    Results come in the parts' order, wherever they were computed. On Dask each part is sent once, however
    many calls follow, and stays on the cluster until this object is dropped. Functions must be importable,
    and must leave their part unchanged.
    """

    def __init__(self, parts: Iterable[Part], executor: AnyExecutor = None) -> None:
        self._executor: Any = executor
        self._parts: list[Any] = list(parts)
        self._on_dask = _is_dask(executor)
        if self._on_dask:
            # Scattered data dies with its worker. The scheduler can run a task again on another.
            name = uuid4().hex
            client: Any = executor
            self._parts = [
                client.submit(_Opaque(part).open, key=f"part-{name}-{index}")
                for index, part in enumerate(self._parts)
            ]
        elif executor is not None and not isinstance(executor, Executor):
            raise ValueError(
                f"executor must be a concurrent.futures.Executor or a Dask Client, not {executor!r}"
            )

    def __len__(self) -> int:
        return len(self._parts)

    @property
    def usable(self) -> bool:
        """False once the executor has been shut down."""
        if self._on_dask:
            return bool(self._executor.status == "running")
        try:
            return self._executor is None or bool(self._executor.submit(int))
        except RuntimeError:
            return False

    def map(
        self, function: Callable[..., Result], *shared: object, progress: Progress | None = None
    ) -> list[Result]:
        """`function(part, *shared)` for each part."""
        return self.starmap(function, [shared] * len(self), progress=progress)

    def starmap(
        self,
        function: Callable[..., Result],
        arguments: Iterable[tuple[object, ...]],
        *,
        progress: Progress | None = None,
    ) -> list[Result]:
        """`function(part, *own)` for each part and its own tuple of `arguments`."""
        calls = [_Call(function, own) for _, own in zip(self._parts, arguments, strict=True)]
        results = []
        for result in self._results(calls):
            results.append(result)
            if progress:
                progress(len(results), len(calls))
        return results

    def _results(self, calls: list[_Call]) -> Iterator[Any]:
        if self._executor is None:
            with one_blas_thread():
                yield from (call.run(part) for call, part in zip(calls, self._parts, strict=True))
        elif self._on_dask:
            futures = self._executor.map(_Call.run_single_threaded, calls, self._parts, pure=False)
            yield from (future.result() for future in futures)
        elif isinstance(self._executor, ThreadPoolExecutor):
            # The BLAS limit applies to the whole process, so it is set once, around all the threads.
            with one_blas_thread():
                yield from self._executor.map(_Call.run, calls, self._parts)
        else:
            # A message to another process costs more than a small part does.
            batch = max(1, len(calls) // 64) if isinstance(self._executor, ProcessPoolExecutor) else 1
            yield from self._executor.map(_Call.run_single_threaded, calls, self._parts, chunksize=batch)


def if_running(executor: AnyExecutor) -> AnyExecutor:
    """The executor, or None once it has been shut down, so that a fitted model then works in this process."""
    return executor if executor is not None and Workers([], executor).usable else None


class _Call:
    """A function with all its arguments but the part. Dask would search a bare tuple for keys."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[object, ...]) -> None:
        self._function, self._arguments = function, arguments

    def run(self, part: object) -> Any:
        # Once a block this large has been freed, glibc reuses smaller ones (see mallopt(3)). Otherwise
        # each matrix gets new pages, whose faults take a quarter of the time.
        np.empty(30_000_000, np.uint8)
        return self._function(part, *self._arguments)

    def run_single_threaded(self, part: object) -> Any:
        with one_blas_thread():
            return self.run(part)


class _Opaque:
    """Hides a part from Dask, which would otherwise walk through and rebuild its containers."""

    def __init__(self, part: object) -> None:
        self._part = part

    def open(self) -> object:
        return self._part


def _is_dask(executor: object) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(executor, distributed.Client)


@cache
def _blas(with_scipy: bool) -> Any:
    """The loaded BLAS libraries. Finding them is slow, so it is done again only once scipy adds its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit BLAS to one thread. On small matrices its threads only spin, and slow other workers."""
    blas = _blas("scipy.linalg" in sys.modules)
    crowded = any(library.num_threads > 1 for library in blas.lib_controllers)
    return blas.limit(limits=1) if crowded else nullcontext()
