"""Two patterns that every layer needs: bounded parallel work, and waiting for a condition."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from ibspark.errors import Code, IbsparkError

T = TypeVar("T")
R = TypeVar("R")


async def each(items: Iterable[T], work: Callable[[T], Awaitable[R]], limit: int) -> list[R]:
    """`work` on every item, `limit` at a time; the results in order.

    After a failure nothing new starts, but what has started ends by itself before the failure is
    raised. Cancelling would abandon requests in flight, and locks with them.
    """
    todo = list(items)
    if limit == 1 or len(todo) == 1:
        return [await work(item) for item in todo]
    remaining = enumerate(todo)
    results: dict[int, R] = {}
    failures: list[Exception] = []

    async def worker() -> None:
        for index, item in remaining:
            if failures:
                return
            try:
                results[index] = await work(item)
            except Exception as failure:
                failures.append(failure)

    await asyncio.gather(*(worker() for _ in range(min(limit, len(todo)))))
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(todo))]


class Patience:
    """Pauses between polls, each twice the last, until a deadline that progress renews."""

    def __init__(
        self, seconds: float, what: str, *, first: float = 0.001, longest: float = 0.1
    ) -> None:
        self._seconds = seconds
        self._what = what
        self._pause = first
        self._longest = longest
        self._deadline: float | None = None

    def renew(self) -> None:
        self._deadline = None

    @property
    def spent(self) -> bool:
        now = asyncio.get_running_loop().time()
        if self._deadline is None:
            self._deadline = now + self._seconds
        return now >= self._deadline

    async def pause(self) -> None:
        if self.spent:
            raise IbsparkError(Code.STALLED, f"{self._what} for {self._seconds:g} s.")
        await asyncio.sleep(self._pause)
        self._pause = min(self._pause * 2, self._longest)
