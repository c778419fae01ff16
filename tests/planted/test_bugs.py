"""`make plant-bugs` is too slow for CI, so this only keeps its edits in step with the source."""

import pytest

from tests.planted.__main__ import ROOT
from tests.planted.bugs import BUGS


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_can_still_be_planted_in_exactly_one_place(name):
    for edit in BUGS[name].edits:
        assert (ROOT / "hybridrun" / edit.path).read_text().count(edit.old) == 1, edit
