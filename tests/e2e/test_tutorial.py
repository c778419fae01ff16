"""The tutorial's commands, typed into a shell at a terminal, print what the page shows."""

import getpass
import re
from pathlib import Path
from types import SimpleNamespace

from tests.support.site import Site
from tests.support.terminal import CTRL_C, Terminal

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
PROMPT = "<prompt>"
KEYS = {"# Ctrl-C to leave": CTRL_C, "# q to leave": "q"}
"""The comments that mark a command which runs until the reader presses a key."""
GAP = r"(?: |\x1b\[[\d;]*m)*"
"""What may stand between two words: the padding of a table, and colours."""
VARYING = {
    r"i-[0-9a-f]{17}": r"i-[0-9a-f]{17}",
    r"127\.0\.0\.1:\d+": r"127\.0\.0\.1:\d+",
    r"\d\d:\d\d": r"\d\d:\d\d",
    r"\$\d+\.\d+": r"-?\$\d+\.\d+",
    r"(?<=  )\d+[sm]\b": r"(?:\d+[smh])*",  # A duration in a table. Its cell may still be empty.
    r"(?<=saved step )\d+|(?<=after step )\d+": r"\d+",
    r"2\.500 after 17": r"\d\.\d+ after \d+",
    r"17 regions": r"\d+ regions",
    r"\byou\b": re.escape(getpass.getuser()),
}
"""The parts of the page's output that differ from run to run, and what each may be instead."""


def steps():
    """Yield each block of commands after the installation, with the output that is shown for it."""
    after_install = PAGE[PAGE.index("\n## 2. ") :]
    block = r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    found = re.findall(block, after_install, re.M | re.S)
    blocks = len(found) + sum(bool(shown) for _, shown in found)
    assert 2 * blocks == after_install.count("```"), "a block is neither commands nor their output"
    for commands, shown in found:
        yield commands, [line for line in shown.splitlines() if line != "..."]


def pattern_of(line):
    """Return a pattern for one line of the page's output."""
    if not line:
        return ""
    for shown, allowed in VARYING.items():
        if match := re.search(shown, line):
            return pattern_of(line[: match.start()]) + allowed + pattern_of(line[match.end() :])
    return GAP.join(map(re.escape, re.split(" +", line)))


def type_block(terminal, commands, shown):
    """Type the commands, see the lines in their order, and wait until the shell is ready again."""
    # In braces, the shell reads the whole block before it runs any of it, as it does with a paste.
    terminal.type(f"{{\n{commands}}}\n")
    for line in shown:
        ending = terminal.expect(f"{pattern_of(line)}|(?P<prompt>{PROMPT})")
        assert not ending["prompt"], f"{commands}did not print: {line}"
    for comment, key in KEYS.items():
        if comment in commands:
            terminal.type(key)
    terminal.expect(PROMPT)


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_tutorial_works_as_typed_and_leaves_a_real_installation_alone(tmp_path):
    account = tmp_path / "account"
    real = account / ".config/hybridrun"
    real.mkdir(parents=True)
    (real / "inventory.yaml").write_text("machines: [localhost]\n")
    (real / "connection").write_text(f"unix://{real}/team.sock\n")
    before = files_in(account)
    (account / "hybridrun-tutorial").mkdir()

    # The site has the tutorial's own folders, so it ends their processes if the test fails.
    with Site(account / "hybridrun-tutorial") as site:
        env = {name: value for name, value in site.env.items() if not name.startswith("XDG_")}
        env |= {"HOME": str(account), "HISTFILE": "", "PS1": PROMPT, "PS2": ""}
        env |= {"HYBRIDRUN_HOME": str(real), "HYBRIDRUN_HOST": f"unix://{real}/team.sock"}
        bash = ["bash", "--norc", "--noprofile", "--noediting"]
        with Terminal(SimpleNamespace(command=bash, folder=account, env=env)) as terminal:
            terminal.expect(PROMPT)
            type_block(terminal, "stty -echo\n", [])
            for commands, shown in steps():
                type_block(terminal, commands, shown)

    assert "Traceback" not in terminal.text
    assert files_in(account) == before
    # The last `logs` prints all three attempts. No step was lost, and none was done twice.
    whole_log = terminal.text[terminal.text.rindex("step 1, loss") :]
    done = [int(step) for step in re.findall(r"step (\d+), loss", whole_log)]
    assert done == list(range(1, len(done) + 1))
    assert whole_log.count("resumed after step") == 2
