"""What commands share in how they print. Data goes to stdout, and notices to stderr."""

import json
import sys
import time
from collections.abc import Sequence
from datetime import datetime

import click

from hybridrun.model.units import parse_time, printable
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
    columns = [_column(*cells) for cells in zip(header, *rows, strict=True)]
    first, *rest = map(str.rstrip, map("  ".join, zip(*columns, strict=True)))
    click.secho(first, bold=True)
    if rest:
        click.echo("\n".join(rest))


def _column(name: str, *values: object) -> list[str]:
    """Each text is laid out once, as a long table has few."""
    cells = [name, *map(str, values)]
    texts = {cell: cell if cell.isprintable() else one_line(cell) for cell in set(cells)}
    width = max(map(len, texts.values()))
    shown = {cell: text.ljust(width) for cell, text in texts.items()}
    if name in ("STATE", "OUTCOME") and sys.stdout.isatty():
        for cell in shown.keys() & _COLOURS:
            shown[cell] = click.style(cell, _COLOURS[cell]) + shown[cell][len(cell) :]
    return list(map(shown.__getitem__, cells))


def as_cell(value: object) -> object:
    """For CSV."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@")):
        return f"'{value}"  # Or a spreadsheet would run it as a formula.
    return f"{value:.6f}" if isinstance(value, float) else value


def one_line(text: str) -> str:
    return printable(click.unstyle(text.partition("\n")[0]))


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
