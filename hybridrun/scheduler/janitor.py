"""Expiry and garbage collection, at home and in the bucket, from a thread of its own."""

import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial

from hybridrun.model.errors import Error
from hybridrun.model.job import Job
from hybridrun.model.units import HOUR
from hybridrun.scheduler.loop import Loop
from hybridrun.scheduler.stores import Stores
from hybridrun.scheduler.vault import Vault
from hybridrun.state import events, retention
from hybridrun.state.core import State
from hybridrun.sync import names
from hybridrun.sync.collect import Collected, Collector
from hybridrun.sync.store import OwnStore
from hybridrun.wire import codec
from hybridrun.wire.messages import REMAINS, Remains
from hybridrun.wire.replies import CollectionReply

log = logging.getLogger(__name__)

_EVERY, _SECRETS_EVERY = 300.0, 10.0
_ROUNDS_FOR_THE_BUCKET = 12
# How long after a snapshot is written the state may first hear of it.
_GRACE_AT_HOME, _GRACE_IN_BUCKET = 60.0, 1.0 * HOUR


class Janitor:
    def __init__(self, loop: Loop, stores: Stores, vault: Vault) -> None:
        self._vault = vault
        self._loop = loop
        self._stores = stores
        self._at_home = Collector(stores.home)
        self._turn = threading.Lock()

    def start(self) -> None:
        def keep_collecting() -> None:
            for round_ in itertools.count():
                time.sleep(_EVERY)
                for reply in self.collect(bucket_too=round_ % _ROUNDS_FOR_THE_BUCKET == 0):
                    if reply["error"]:
                        log.info("no garbage was collected: %s", reply["error"])

        def keep_discarding_secrets() -> None:
            while True:
                time.sleep(_SECRETS_EVERY)
                self._vault.discard_unwanted(partial(self._loop.ask, _unfinished))

        for duty in (keep_collecting, keep_discarding_secrets):
            threading.Thread(target=duty, daemon=True).start()

    def collect(self, dry_run: bool = False, bucket_too: bool = True) -> list[CollectionReply]:
        with self._turn:
            if not dry_run:
                self._loop.post(events.ExpiryDue())
            replies = [_reply(self._stores.home, partial(self._collect_at_home, dry_run))]
            if bucket_too and self._loop.ask(lambda state: state.account.bucket_site):
                replies.append(_reply(self._stores.bucket, partial(self._collect_bucket, dry_run)))
            return replies

    def _collect_at_home(self, dry_run: bool) -> Collected:
        def wanted() -> set[str]:
            of_jobs = self._loop.ask(lambda state: retention.at_home(state, time.time()))
            return of_jobs | {each.snapshot for each in names.everything(self._stores.home)}

        return self._at_home.collect(wanted, grace=_GRACE_AT_HOME, dry_run=dry_run)

    def _collect_bucket(self, dry_run: bool) -> Collected:
        bucket = self._stores.bucket

        def wanted() -> set[str]:
            unread = self._remains(_has_not_ended)  # First: once one has ended, the state has it.
            reports = (codec.decode(bucket.get(key), Remains).report for key in unread)
            found = {snapshot for report in reports for snapshot in report.snapshots}
            found |= self._loop.ask(lambda state: retention.in_bucket(state, time.time()))
            return found | {each.snapshot for each in names.everything(bucket)}

        if not dry_run:
            bucket.delete([*self._remains(_has_left_the_bucket), *self._outdated_names()])
        collected = Collector(bucket).collect(wanted, grace=_GRACE_IN_BUCKET, dry_run=dry_run)
        if collected.freed and not dry_run:
            measures = self._stores.cloud.require().provider.measure_bucket()
            self._loop.post(events.BucketMeasured(*measures))
        return collected

    def _remains(self, test: Callable[[State, int, int], bool]) -> list[str]:
        nodes = {
            each.key: Remains.node_of(each.key) for each in self._stores.bucket.listing(REMAINS)
        }
        return self._loop.ask(
            lambda state: [key for key, node in nodes.items() if node and test(state, *node[:2])]
        )

    def _outdated_names(self) -> Iterable[str]:
        """Those that have since been pushed again, and not to the cloud."""
        for staged in names.everything(self._stores.bucket):
            at_home = names.find(self._stores.home, staged.name)
            if (
                at_home
                and at_home.snapshot != staged.snapshot
                and at_home.written_at > staged.written_at
            ):
                yield names.NAMES + staged.name


def _unfinished(state: State) -> list[Job]:
    return [job for job in state.jobs.values() if not job.ended]


def _has_not_ended(state: State, job: int, attempt: int) -> bool:
    """Or is unknown, as after the state was restored from a backup."""
    attempts = state.jobs[job].attempts if job in state.jobs else ()
    return not (0 < attempt <= len(attempts) and attempts[attempt - 1].outcome)


def _has_left_the_bucket(state: State, job: int, attempt: int) -> bool:
    ended = not _has_not_ended(state, job, attempt)
    return ended and retention.has_left_the_bucket(state, state.jobs[job], time.time())


def _reply(store: OwnStore, collect: Callable[[], Collected]) -> CollectionReply:
    try:
        (freed, kept), problem = collect(), ""
    except (OSError, Error, ValueError) as error:
        freed, kept, problem = 0, 0, str(error)
    return CollectionReply(store=str(store), freed_bytes=freed, kept_bytes=kept, error=problem)
