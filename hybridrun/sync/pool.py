"""Work on several threads, with a bound on the memory that it takes."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

THREADS = 8
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def in_parallel(work: Callable[[T], R], items: Sequence[T], threads: int = THREADS) -> Iterator[R]:
    """The results in order. Few are made before they are taken, and none after a failure."""
    if len(items) < 2:
        yield from map(work, items)
        return
    pool, pending = ThreadPoolExecutor(threads), deque[Future[R]]()
    try:
        for item in items:
            if len(pending) >= threads + threads // 2:
                yield pending.popleft().result()
            pending.append(pool.submit(work, item))
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def keep_buffers() -> None:
    """For a process that only transfers. glibc would return each piece's memory to the kernel,
    and faulting it in again takes as long as hashing it."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, size in ((_M_TRIM_THRESHOLD, 256), (_M_TOP_PAD, 64), (_M_MMAP_THRESHOLD, 32)):
            mallopt(option, size << 20)
