"""Work on one picture a core. That beats dividing each product, and gives the same numbers on any count of cores."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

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
