import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from compogen.support.threads import Gatherer


def test_items_that_arrive_during_a_batch_share_the_next_one_of_their_settings():
    gather, started, seen = Gatherer(), threading.Event(), []

    def scaled(items, factor):
        seen.append(sorted(items))
        started.set()
        while len(seen) == 1 and sum(map(len, list(gather._waiting.values()))) < 6:
            time.sleep(0.001)
        return [factor * item for item in items]

    with ThreadPoolExecutor(7) as pool:
        first = pool.submit(gather, scaled, 0, 1)
        started.wait()
        rest = list(pool.map(lambda item: gather(scaled, item, 10 ** (item % 2)), range(1, 7)))
    assert (first.result(), rest) == (0, [10, 2, 30, 4, 50, 6])
    assert sorted(seen) == [[0], [1, 3, 5], [2, 4, 6]]


def test_a_failed_batch_fails_its_callers_and_no_later_one():
    gather = Gatherer()
    with pytest.raises(ZeroDivisionError):
        gather(lambda items: [1 / item for item in items], 0)
    assert gather(lambda items: [1 / item for item in items], 2) == 0.5
