"""Telling people, through apprise, once."""

import contextlib
import fcntl
import hashlib
import json
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hybridrun import lazy
from hybridrun.model.units import HOUR

if TYPE_CHECKING:
    import apprise

DEADLINE = 10.0
MAX_MINOR = 30


class Notice(NamedTuple):
    key: str
    """Notices with one key are the same news."""
    text: str
    stale_after: float = 7 * 24 * HOUR
    """If it has not come up for this long, it is news again."""
    minor: bool = False
    """It may be left to a count in a long message. A warning or an action never is."""


def expired_credentials(problem: str) -> Notice:
    return Notice("credentials", f"AWS refuses our credentials: {problem}", 24 * HOUR)


class Notifier:
    """Remembers what each recipient has been told, in a file that all our programs share."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def send(self, urls: Sequence[str], notices: Sequence[Notice]) -> list[int]:
        """One message for each URL that has news. Returns the places of those that failed.

        They are tried again whenever the same notices come up. No URL is ever logged or stored,
        since it is a secret.
        """
        if not (urls and notices):
            return []
        with self._memory() as memory:
            told = [memory.setdefault(_alias(url), {}) for url in urls]
            news = [[each for each in notices if each.key not in known] for known in told]
            delivered = _deliver_all(urls, news)
            for known, ok in zip(told, delivered, strict=True):
                _remember(known, [each for each in notices if ok or each.key in known])
        return [place for place, ok in enumerate(delivered, 1) if not ok]

    def has_told(self, urls: Sequence[str], key: str) -> bool:
        with self._memory() as memory:
            return any(key in memory.get(_alias(url), {}) for url in urls)

    def news_for(self, recipient: str, notices: Sequence[Notice]) -> list[Notice]:
        """For a recipient that the caller tells itself."""
        with self._memory() as memory:
            known = memory.setdefault(recipient, {})
            news = [each for each in notices if each.key not in known]
            _remember(known, notices)
        return news

    @contextlib.contextmanager
    def _memory(self) -> Iterator[dict[str, dict[str, float]]]:
        with self._path.with_suffix(".lock").open("a") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            try:
                stored = json.loads(self._path.read_bytes())
            except (FileNotFoundError, ValueError):
                stored = {}
            memory = {
                recipient: {key: until for key, until in known.items() if until > time.time()}
                for recipient, known in stored.items()
            }
            yield memory
            if memory != stored:
                temporary = self._path.with_suffix(".tmp")
                temporary.write_text(json.dumps(memory))
                temporary.replace(self._path)


def is_usable(url: str) -> bool:
    return bool(_recipient(url))


def _recipient(url: str) -> "apprise.Apprise":
    logging.getLogger("apprise").disabled = True
    with lazy.one_at_a_time:
        import apprise

        return apprise.Apprise(url)  # This imports its plugins.


def _alias(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()


def _remember(known: dict[str, float], notices: Sequence[Notice]) -> None:
    this_hour = time.time() // HOUR * HOUR  # So that the file is seldom written.
    known.update({each.key: this_hour + HOUR + each.stale_after for each in notices})


def _deliver_all(urls: Sequence[str], news: list[list[Notice]]) -> list[bool]:
    """All at once and to a deadline, so that a dead webhook holds up nothing."""
    delivered = [not notices for notices in news]
    if all(delivered):
        return delivered
    recipients = list(map(_recipient, urls))  # Loading its plugins is no webhook's time.

    def deliver(place: int) -> None:
        lines = [each.text for each in news[place] if not each.minor]
        minor = [each.text for each in news[place] if each.minor]
        lines += minor[:MAX_MINOR]
        if len(minor) > MAX_MINOR:
            lines.append(f"and {len(minor) - MAX_MINOR} more")
        delivered[place] = bool(
            recipients[place].notify("\n".join(lines), "hybridrun", body_format="text")
        )

    threads = [
        threading.Thread(target=deliver, args=(place,), daemon=True)
        for place, done in enumerate(delivered)
        if not done
    ]
    deadline = time.monotonic() + DEADLINE
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return list(delivered)
