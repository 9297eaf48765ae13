"""Work on one picture a core. That beats dividing each product, and gives the same numbers on any count of cores."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_WORKERS = 8  # each holds a picture, and Python's own share of the work does not divide


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Generator[Result, None, None]:
    """`map` without gradients, by default on as many threads as torch may use. The caller's thread reads `items`."""
    if torch.backends.mps.is_available():
        # Torch crashes when two threads use Apple's GPU, and a user's function may use it whatever device was chosen.
        yield from map(torch.no_grad()(work), items)
        return
    threads = torch.get_num_threads()
    work, workers = torch.no_grad()(work), workers or min(threads, MOST_WORKERS)
    waiting: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
    blas = ThreadpoolController().select(user_api="blas")

    def next_result() -> Result:
        if waiting[0].done():
            return waiting.popleft().result()
        with blas.limit(limits=1):  # never across a yield, where the caller's own products would be slowed
            return waiting.popleft().result()

    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > workers:
                yield next_result()
        while waiting:
            yield next_result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # a worker's setting is also the default of later threads


# Lets code that is written for one item at a time fill a GPU.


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
