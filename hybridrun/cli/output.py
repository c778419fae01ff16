"""What commands share in how they print. Data goes to stdout, and notices to stderr."""

import json
import time
from collections.abc import Sequence
from datetime import datetime

import click

from hybridrun.model.units import parse_time
from hybridrun.wire.replies import JobSummary

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_COLOURS = {
    **dict.fromkeys(("running", "succeeded", "up"), "green"),
    **dict.fromkeys(("queued", "starting", "stopping", "booting", "preempted"), "yellow"),
    **dict.fromkeys(("failed", "lost", "unreachable"), "red"),
}


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def notice(text: str) -> None:
    click.secho(text, err=True, dim=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """One line to a row, never wrapped, so that it can be piped."""
    cells = [list(header), *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    coloured = [name in ("STATE", "OUTCOME") for name in header]
    lines = []
    for row in cells:
        padded = [
            (click.style(cell, _COLOURS[cell]) if colour and cell in _COLOURS else cell)
            + " " * (width - len(cell))
            for cell, width, colour in zip(row, widths, coloured, strict=True)
        ]
        lines.append("  ".join(padded).rstrip())
    click.echo("\n".join([click.style(lines[0], bold=True), *lines[1:]]))


def as_cell(value: object) -> object:
    """For CSV."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@")):
        return f"'{value}"  # Or a spreadsheet would run it as a formula.
    return f"{value:.6f}" if isinstance(value, float) else value


def one_line(text: str) -> str:
    line = click.unstyle(text.partition("\n")[0])
    return line if line.isprintable() else "".join(c if c.isprintable() else "?" for c in line)


def describe(job: JobSummary) -> str:
    where = f" in {job['site']}" if job["site"] not in (None, "local") else ""
    reason = f": {job['reason']}" if job["reason"] not in ("", job["state"]) else ""
    return f"job {job['id']} {job['state']}{where}{reason}"


def verdict(job: JobSummary) -> str:
    if not (rehearsal := job["rehearsal"]):
        return ""
    findings = "".join(f"\n  {one_line(finding)}" for finding in rehearsal["findings"])
    return f"{'fit' if rehearsal['fit'] else 'NOT fit'} for spot{findings}"


def moment(iso: str) -> datetime:
    return datetime.fromtimestamp(parse_time(iso))


def seconds_since(iso: str) -> float:
    return time.time() - parse_time(iso)
