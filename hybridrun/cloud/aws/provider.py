"""The Provider for AWS."""

import base64
import re
from datetime import datetime, timezone
from typing import TYPE_CHECKING

from hybridrun.cloud.aws import tags
from hybridrun.cloud.aws.errors import raising
from hybridrun.cloud.aws.fleet import Launch
from hybridrun.cloud.aws.offers import Catalogue
from hybridrun.cloud.aws.resources import Resources
from hybridrun.cloud.provider import Access
from hybridrun.cloud.userdata import user_data
from hybridrun.model.cloud import Instance, InstanceSettings, Offer, Rental, Sighting
from hybridrun.model.units import Micros

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import InstanceTypeDef

METADATA_URL = "http://169.254.169.254"
"""Written into user data, and used nowhere else."""


class AwsProvider:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._clients = resources.clients
        self._catalogue = Catalogue(resources)

    def offers(self, site: str) -> tuple[Offer, ...]:
        with raising(self._clients):
            return self._catalogue.offers(_region(site))

    def launch(self, rental: Rental, access: Access) -> tuple[Sighting, ...]:
        aws, bucket = self._resources.settings, self._resources.bucket
        settings = InstanceSettings(bucket, METADATA_URL, aws.idle_timeout, aws.saving_time)
        script = user_data(aws.ssh_user, rental.lease_until, access, settings)
        return Launch(self._resources, rental).run(script)

    def instances(self, site: str) -> tuple[Sighting, ...]:
        resources, aws = self._resources, self._resources.settings
        private = aws.ssh_proxy is not None or not aws.public_address
        with raising(self._clients):
            paginator = resources.ec2(_region(site)).get_paginator("describe_instances")
            pages = paginator.paginate(
                Filters=[{"Name": f"tag:{tags.INSTALLATION}", "Values": [resources.installation]}]
            )
            return tuple(
                _sighting(instance, private)
                for page in pages
                for reservation in page["Reservations"]
                for instance in reservation["Instances"]
            )

    def tag_lease(self, site: str, instance: str, until: float) -> None:
        with raising(self._clients):
            lease = tags.as_list(tags.for_lease(until))
            self._resources.ec2(_region(site)).create_tags(Resources=[instance], Tags=lease)

    def terminate(self, site: str, instance: str) -> None:
        """One at a time, because one bad ID would cancel a whole batch."""
        with raising(self._clients):
            self._resources.ec2(_region(site)).terminate_instances(InstanceIds=[instance])

    def quotes(self, instance: Instance, since: float) -> tuple[tuple[float, Micros], ...]:
        with raising(self._clients):
            return self._catalogue.quotes(instance, since)

    def registry_login(self, image: str) -> dict[str, str]:
        with raising(self._clients):
            reply = self._clients.get("ecr", image.split(".")[3]).get_authorization_token()
        token = base64.b64decode(reply["authorizationData"][0]["authorizationToken"]).decode()
        return dict(zip(("username", "password"), token.split(":", 1), strict=True))

    def measure_bucket(self) -> tuple[str | None, int]:
        bucket = self._resources.bucket
        with raising(self._clients):
            region = self._resources.bucket_region(bucket.name)
            if region is None:
                return None, 0
            paginator = self._resources.s3().get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=bucket.name, Prefix=f"{bucket.prefix}/")
            sizes = (each["Size"] for page in pages for each in page.get("Contents", []))
            return f"aws/{region}", sum(sizes)


def _region(site: str) -> str:
    return site.removeprefix("aws/")


def _sighting(instance: "InstanceTypeDef", private: bool) -> Sighting:
    marks = {tag["Key"]: tag["Value"] for tag in instance.get("Tags", [])}
    gone = instance["State"]["Name"] in ("shutting-down", "terminated")
    ended_at = transition_time(instance) if gone else None
    return Sighting(
        instance["InstanceId"],
        marks.get(tags.RENTAL, ""),
        instance["InstanceType"],
        instance["Placement"]["AvailabilityZone"],
        instance["LaunchTime"].timestamp(),
        address=instance.get("PrivateIpAddress") if private else instance.get("PublicIpAddress"),
        gone=gone,
        reclaimed=instance.get("StateReason", {}).get("Code") == "Server.SpotInstanceTermination",
        ended_at=ended_at and ended_at + 1,
    )


def transition_time(instance: "InstanceTypeDef") -> float | None:
    """When it stopped or ended, which EC2 tells only within a sentence."""
    when = re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", instance.get("StateTransitionReason", ""))
    return (
        datetime.fromisoformat(when[0]).replace(tzinfo=timezone.utc).timestamp() if when else None
    )
