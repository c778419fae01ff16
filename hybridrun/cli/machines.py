"""`hybridrun machines`."""

from collections import Counter

import click

from hybridrun.cli.output import json_option, print_json, print_table
from hybridrun.client.api import Client
from hybridrun.model.units import format_dollars
from hybridrun.wire.replies import MachineReply


@click.command()
@json_option
def machines(as_json: bool) -> None:
    """List workstations and instances, with their GPUs."""
    found = Client().machines()
    if as_json:
        print_json(found)
    else:
        print_table(("MACHINE", "SITE", "STATE", "GPUS", "FREE", "NOTE"), list(map(_row, found)))


def _row(machine: MachineReply) -> tuple[object, ...]:
    gpus = machine["gpus"]
    models = Counter(gpu["model"] for gpu in gpus)
    notes = list(dict.fromkeys(gpu["reason"] for gpu in gpus if gpu["state"] == "ours"))
    if machine["usd_per_hour"] is not None:
        notes.append(f"{machine['instance_type']} at {format_dollars(machine['usd_per_hour'])}/h")
    return (
        machine["name"],
        machine["site"],
        machine["state"],
        ", ".join(f"{count} x {model}" for model, count in models.items()),
        f"{sum(gpu['state'] == 'free' for gpu in gpus)}/{len(gpus)}" if gpus else "",
        ", ".join(filter(None, [*notes, machine["reason"]])),
    )
