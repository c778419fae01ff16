"""Whether a job of a storm has lost any work, judged against its run in one plain folder."""

import re

from tests.chaos.witness import failures_of
from tests.chaos.work import step_in

_CHECKPOINT = re.compile(r"\.(pt|pth|pth\.tar|ckpt|bin|pkl|safetensors)$")
_OF_AN_EARLIER_ATTEMPT = re.compile(r"~attempt-\d+$")


def check_resumes(job, work, safe_points, starts):
    """No attempt may start from earlier than a resume point that was ever shown as safe."""
    for attempt in job["attempts"]:
        number = attempt["number"]
        safe = work.safe_step(safe_points, number)
        began = [start["step"] for start in starts if start["attempt"] == number]
        said = f"attempt {number} went back behind step {safe}, which was reported as safe"
        given = attempt["resumed_from"]
        assert given or not safe, f"{said}: it started afresh"
        assert (step_in(given or "") or safe) >= safe, f"{said}: it was given {given}"
        assert min(began, default=safe) >= safe, f"{said}: it started at {began}"


def check_folder_at_start(start, plain):
    """An attempt must find what the plain run had after that save, or what its next epoch made."""
    step, found = start["step"], start["files"]
    then, later = plain.listings[step], plain.listings[step : step + 2]
    where = f"the folder that attempt {start['attempt']} was given at step {step}"
    for path, version in then.items():
        if isinstance(version, list):
            assert set(version) <= set(found.get(path, [])), f"{where} lacks rows of {path}"
        else:
            versions = [listing.get(path) for listing in later]
            assert found.get(path) in versions, f"{where} lacks {path}, or has a wrong one"
    for path in filter(_CHECKPOINT.search, found):
        whole = [listing.get(path) for listing in plain.listings]
        assert found[path] in whole, f"{where} has a torn {path}"


def check_outcomes(job):
    reasons = [" ".join(attempt["reason"].split()) for attempt in failures_of(job)]
    assert not reasons, f"an attempt failed with room on its disk: {reasons[0][-200:]}"
    assert job["state"] == "succeeded", job["reason"]
    assert [attempt["outcome"] for attempt in job["attempts"]].count("succeeded") == 1


def check_results(fetched, plain):
    """Beside the plain run's files there may only be earlier attempts' versions of them."""
    for path, content in plain.results.items():
        assert path in fetched, f"the results lack {path}"
        ours, theirs = fetched[path], content
        if path.endswith(".csv"):  # An epoch that is repeated is logged again.
            ours, theirs = (list(dict.fromkeys(log.split())) for log in (ours, theirs))
        is_same = ours == theirs
        assert is_same, f"the results have another {path} than the plain run"
    # An attempt may also have died between making a file or folder and writing anything to it.
    written = (path for path, content in fetched.items() if content)
    extra = {path for path in written if _OF_AN_EARLIER_ATTEMPT.sub("", path) not in plain.results}
    assert not extra, f"the results have files that the plain run does not leave: {extra}"
