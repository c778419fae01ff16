"""Renting EC2 instances."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hybridrun.backends import tags
from hybridrun.backends.aws import tagging
from hybridrun.backends.aws.account import AwsAccount
from hybridrun.backends.aws.clients import all_items
from hybridrun.backends.aws.errors import from_ending, raising
from hybridrun.backends.aws.fleet import FleetLaunch
from hybridrun.backends.aws.guest import GuestSettings
from hybridrun.backends.aws.offers import Catalogue
from hybridrun.backends.cloud_init import InstanceKeys, user_data
from hybridrun.model.cloud import Instance, InstanceStatus, LaunchRequest, Offer
from hybridrun.model.site import place_of, region_of
from hybridrun.model.units import Micros, parse_time
from hybridrun.wire.frames import Shell

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import InstanceTypeDef

METADATA_URL = "http://169.254.169.254"
"""It is written into user data, and used nowhere else."""


class AwsCompute:
    def __init__(self, account: AwsAccount, folder: Path) -> None:
        self._account = account
        self._clients = account.clients
        self._catalogue = Catalogue(account)
        self._keys = InstanceKeys(folder)

    def offers(self, site: str) -> tuple[Offer, ...]:
        with raising(self._clients):
            return self._catalogue.offers(region_of(site))

    def launch(self, request: LaunchRequest) -> tuple[InstanceStatus, ...]:
        aws, bucket = self._account.settings, self._account.bucket_at(place_of(request.store))
        limits = aws.site_groups()[0].limits
        times = limits.idle_timeout, limits.saving_time
        settings = GuestSettings(*times, bucket=bucket, metadata_url=METADATA_URL)
        access = self._keys.access(request.token)
        script = partial(user_data, aws.ssh_user, request.lease_until, access, settings)
        return FleetLaunch(self._account, request).run(script)

    def instances(self, site: str) -> tuple[InstanceStatus, ...]:
        return instances_in(self._account, region_of(site))

    def extend(self, instance: Instance) -> None:
        with raising(self._clients):
            lease = tagging.as_list(tags.for_lease(instance.lease_until))
            ec2 = self._account.ec2(region_of(instance.site))
            ec2.create_tags(Resources=[instance.id], Tags=lease)

    def terminate(self, instance: Instance) -> None:
        with raising(self._clients):
            ec2 = self._account.ec2(region_of(instance.site))
            ec2.terminate_instances(InstanceIds=[instance.id])

    def price_history(self, instance: Instance, since: float) -> tuple[tuple[float, Micros], ...]:
        with raising(self._clients):
            return self._catalogue.quotes(instance, since)

    def time(self) -> float | None:
        return self._clients.clock.now()

    def connect(self, instance: Instance, ssh_config: str | None) -> Shell:
        aws = self._account.settings
        host = f"{aws.ssh_user}@{instance.address}"
        return self._keys.log_in(host, instance.launch, ssh_config, aws.ssh_proxy)


def instances_in(account: AwsAccount, region: str) -> tuple[InstanceStatus, ...]:
    private = account.settings.ssh_proxy is not None or not account.settings.public_address
    with raising(account.clients):
        ec2, ours = account.ec2(region), [account.only_ours]
        reservations = all_items(ec2, "describe_instances", "Reservations", Filters=ours)
        return tuple(_status(item, private) for r in reservations for item in r["Instances"])


def _status(instance: "InstanceTypeDef", private: bool) -> InstanceStatus:
    marks = {tag["Key"]: tag["Value"] for tag in instance.get("Tags", [])}
    gone = instance["State"]["Name"] in ("shutting-down", "terminated")
    ended_at = transition_time(instance) if gone else None
    pool = instance["InstanceType"], instance["Placement"]["AvailabilityZone"]
    reason = instance.get("StateReason", {})
    code = reason.get("Code", "")
    return InstanceStatus(
        instance["InstanceId"],
        marks.get(tags.LAUNCH, ""),
        *pool,
        instance["LaunchTime"].timestamp(),
        address=instance.get("PrivateIpAddress") if private else instance.get("PublicIpAddress"),
        gone=gone,
        reclaimed=code == "Server.SpotInstanceTermination",
        ended_at=ended_at and ended_at + 1,
        failure=from_ending(code, reason.get("Message", ""), pool) if gone else None,
    )


def transition_time(instance: "InstanceTypeDef") -> float | None:
    """Return when the instance stopped or ended, which EC2 tells only within a sentence."""
    when = re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", instance.get("StateTransitionReason", ""))
    return parse_time(f"{when[0]}Z") if when else None
