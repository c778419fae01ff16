"""`hybridrun doctor`."""

import sys
import time
from collections.abc import Iterator

import click

from hybridrun.cli.cloud import open_resources
from hybridrun.cli.output import json_option, print_json
from hybridrun.client.api import Client
from hybridrun.cloud.aws.doctor import examine
from hybridrun.config.home import Home
from hybridrun.config.inventory import read_inventory
from hybridrun.model.inventory import Budget
from hybridrun.wire.replies import CheckReply


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check that a burst can work, and say how to mend what cannot. It rents nothing."""
    checks = []
    for check in _checks(Home.find()):
        checks.append(check)
        if not as_json:
            verdict = click.style("ok  ", "green") if check["ok"] else click.style("FAIL", "red")
            click.echo(f"{verdict}  {check['check']}: {check['detail']}")
    if as_json:
        print_json(checks)
    Client().reconsider_cloud()
    sys.exit(0 if all(check["ok"] for check in checks) else 1)


def _checks(home: Home) -> Iterator[CheckReply]:
    inventory = read_inventory(home.inventory)
    if inventory.cloud.aws is None:
        yield CheckReply(check="inventory", ok=True, detail="it has no cloud, so nothing is rented")
        return
    yield _budget(inventory.budget)
    yield from examine(open_resources(home))


def _budget(budget: Budget) -> CheckReply:
    problem = None
    if not budget.is_set:
        problem = "without one nothing is rented; add 'budget: {monthly: 500}' to the inventory"
    elif budget.until and budget.until < time.time():
        problem = "it has passed its end date; change budget.until in the inventory"
    detail = problem or "set; 'hybridrun cost' shows what is left"
    return CheckReply(check="budget", ok=problem is None, detail=detail)
