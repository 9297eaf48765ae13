"""Lets code that is written for one item at a time fill a GPU."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Gatherer:
    """Threads call it with an item each. All that arrive while one batch is worked on make up the next."""

    def __init__(self) -> None:
        self._lock, self._runner = threading.Lock(), ThreadPoolExecutor(1)
        self._waiting: dict[tuple[Any, ...], list[tuple[Any, Future[Any]]]] = defaultdict(list)

    def __call__(self, work: Callable[..., list[Result]], item: Item, *settings: Hashable) -> Result:
        """This item's part of `work(items, *settings)`."""
        result: Future[Result] = Future()
        with self._lock:
            if (work, *settings) not in self._waiting:
                self._runner.submit(self._run, work, *settings)
            self._waiting[work, *settings].append((item, result))
        return result.result()

    def _run(self, work: Callable[..., list[Any]], *settings: Hashable) -> None:
        with self._lock:
            items, results = zip(*self._waiting.pop((work, *settings)), strict=True)
        try:
            values = work(list(items), *settings)
        except BaseException as error:
            for result in results:
                result.set_exception(error)
        else:
            for result, value in zip(results, values, strict=True):
                result.set_result(value)
