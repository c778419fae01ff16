"""The real supervisor, with a real process and no scheduler."""

from dataclasses import replace
from unittest import mock

from hybridrun.agent.attempt.record import AttemptFolder, Record
from hybridrun.agent.attempt.supervisor import Supervisor
from hybridrun.agent.storage.snapshots import SiteStorage, SnapshotStorage
from hybridrun.model.pause import Pause, PauseKind
from hybridrun.model.report import NodeReport
from hybridrun.model.spec import JobSpec, Submission
from hybridrun.sync.folder import FolderStore
from hybridrun.sync.manifest import read_manifest, write_manifest
from hybridrun.wire.messages import Order
from tests.support.waiting import until


def test_an_attempt_saves_to_the_sites_store_although_the_one_before_it_could_not(tmp_path):
    bucket = FolderStore(tmp_path / "bucket")
    storage = SnapshotStorage(tmp_path / "agent", SiteStorage(bucket, source=None))
    storage.is_stranded = True
    submission = Submission("key", JobSpec("echo 1 > result"), write_manifest(bucket, []))
    order = Order(1, 1, submission, "i-1", "aws/us-east-1", 0, ("127.0.0.1",), (), 1)
    folder, record = AttemptFolder(tmp_path / "agent/attempts/1.1"), Record(order, NodeReport(1, 1))
    supervisor = Supervisor(folder, record, storage, mock.Mock(), lambda: None, print)
    supervisor.start([], lambda: None)
    try:
        until(lambda: not supervisor.is_running())
        assert supervisor.report.succeeded, supervisor.report
        assert "result" in [e.path for e in read_manifest(bucket, supervisor.report.output)]
    finally:
        supervisor.disown()
        until(supervisor.removed.is_set)


def test_an_order_to_pause_is_stored_even_if_the_report_stays_the_same(tmp_path):
    order = Order(1, 1, Submission("key", JobSpec("true"), "code"), "ws1", "local", 0, ("",), (), 1)
    folder, storage = AttemptFolder(tmp_path / "attempts/1.1"), SnapshotStorage(tmp_path, None)
    supervisor = Supervisor(folder, Record(order, NodeReport(1, 1)), storage, None, print, print)
    supervisor.update(paused := replace(order, pause=Pause(PauseKind.BY_HAND, "ada paused it", 1)))
    assert folder.load().order == paused
