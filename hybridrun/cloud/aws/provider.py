"""The Provider for AWS."""

import contextlib
import re
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import TYPE_CHECKING

from botocore.exceptions import BotoCoreError, ClientError

from hybridrun.cloud.aws import requests, tags
from hybridrun.cloud.aws.clients import Clients
from hybridrun.cloud.aws.offers import PRICING_REGION, list_offers
from hybridrun.cloud.provider import Access, CloudError, Refused
from hybridrun.cloud.userdata import user_data
from hybridrun.model.cloud import Bucket, InstanceSettings, Offer, Rental, Sighting
from hybridrun.model.inventory import Aws

if TYPE_CHECKING:
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_ec2.type_defs import ImageTypeDef, InstanceTypeDef

METADATA_URL = "http://169.254.169.254"
"""Written into user data, and used nowhere else."""
IMAGE_PARAMETER = (
    "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
)


class AwsProvider:
    login = "ubuntu"

    def __init__(self, settings: Aws, installation: str) -> None:
        self._settings = settings
        self._installation = installation
        self.clients = Clients.of_inventory(settings)
        self.bucket = Bucket(
            settings.bucket, f"hybridrun/{installation}", settings.regions[0], settings.endpoint_url
        )

    def offers(self, site: str) -> tuple[Offer, ...]:
        with _raising(CloudError):
            pricing = self.clients.get("pricing", PRICING_REGION)
            return list_offers(self._ec2(site), pricing, _region(site))

    def launch(self, rental: Rental, access: Access) -> tuple[Sighting, ...]:
        name = f"hybridrun-{self._installation}-{rental.token}"
        with _raising(Refused):
            self._create_template(name, rental, access)
        ec2, asked_at = self._ec2(rental.site), time.time()
        request = requests.fleet(name, rental, tags.for_rental(self._installation, rental))
        try:
            reply = ec2.create_fleet(**request)
        except ClientError as error:
            answer = error.response["ResponseMetadata"]
            definite = answer["HTTPStatusCode"] < 500 and not answer.get("RetryAttempts")
            raise (Refused if definite else CloudError)(_describe(error)) from error
        except BotoCoreError as error:
            raise CloudError(str(error)) from error
        finally:
            # It holds the host key, and is made anew if the launch must be asked for again.
            with contextlib.suppress(ClientError, BotoCoreError):
                ec2.delete_launch_template(LaunchTemplateName=name)

        # Failures come in a successful reply, perhaps beside instances.
        sightings = tuple(
            Sighting(
                instance,
                rental.token,
                group["InstanceType"],
                group["LaunchTemplateAndOverrides"]["Overrides"].get("AvailabilityZone", ""),
                asked_at,
            )
            for group in reply.get("Instances", [])
            for instance in group["InstanceIds"]
        )
        if not sightings:
            errors = {each["ErrorCode"]: each["ErrorMessage"] for each in reply.get("Errors", [])}
            raise Refused("; ".join(f"{code}: {errors[code]}" for code in errors) or "no capacity")
        return sightings

    def instances(self, site: str) -> tuple[Sighting, ...]:
        with _raising(CloudError):
            paginator = self._ec2(site).get_paginator("describe_instances")
            pages = paginator.paginate(
                Filters=[{"Name": f"tag:{tags.INSTALLATION}", "Values": [self._installation]}]
            )
            return tuple(
                _sighting(instance)
                for page in pages
                for reservation in page["Reservations"]
                for instance in reservation["Instances"]
            )

    def tag_lease(self, site: str, instance: str, until: float) -> None:
        with _raising(CloudError):
            self._ec2(site).create_tags(Resources=[instance], Tags=[tags.for_lease(until)])

    def terminate(self, site: str, instance: str) -> None:
        """One at a time, because one bad ID would cancel a whole batch."""
        with _raising(CloudError):
            self._ec2(site).terminate_instances(InstanceIds=[instance])

    def _ec2(self, site: str) -> "EC2Client":
        client: EC2Client = self.clients.get("ec2", _region(site))
        return client

    def _create_template(self, name: str, rental: Rental, access: Access) -> None:
        aws = self._settings
        settings = InstanceSettings(self.bucket, METADATA_URL, aws.idle_timeout, aws.saving_time)
        marks = tags.for_rental(self._installation, rental)
        data = requests.template_data(
            self._image(rental.site),
            self._security_group(rental.site),
            aws.instance_profile,
            user_data(self.login, rental.lease_until, access, settings),
            marks,
        )
        try:
            self._ec2(rental.site).create_launch_template(
                LaunchTemplateName=name,
                LaunchTemplateData=data,
                TagSpecifications=[{"ResourceType": "launch-template", "Tags": marks}],
            )
        except ClientError as error:
            code = error.response["Error"]["Code"]
            if code != "InvalidLaunchTemplateName.AlreadyExistsException":
                raise

    def _image(self, site: str) -> "ImageTypeDef":
        parameter = self.clients.get("ssm", _region(site)).get_parameter(Name=IMAGE_PARAMETER)
        image = parameter["Parameter"]["Value"]
        return self._ec2(site).describe_images(ImageIds=[image])["Images"][0]

    def _security_group(self, site: str) -> str:
        name = self._settings.security_group
        reply = self._ec2(site).describe_security_groups(
            Filters=[{"Name": "group-name", "Values": [name]}]
        )
        if not reply["SecurityGroups"]:
            raise Refused(f"there is no security group {name!r}; make it, as docs/aws.md shows")
        return reply["SecurityGroups"][0]["GroupId"]


def _region(site: str) -> str:
    return site.removeprefix("aws/")


def _sighting(instance: "InstanceTypeDef") -> Sighting:
    marks = {tag["Key"]: tag["Value"] for tag in instance.get("Tags", [])}
    gone = instance["State"]["Name"] in ("shutting-down", "terminated")
    # The only record of when it ended is this sentence: "User initiated (2026-01-02 03:04:05 GMT)".
    when = re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", instance.get("StateTransitionReason", ""))
    ended = when and datetime.fromisoformat(when[0]).replace(tzinfo=timezone.utc)
    return Sighting(
        instance["InstanceId"],
        marks.get(tags.RENTAL, ""),
        instance["InstanceType"],
        instance["Placement"]["AvailabilityZone"],
        instance["LaunchTime"].timestamp(),
        address=instance.get("PublicIpAddress"),
        gone=gone,
        reclaimed=instance.get("StateReason", {}).get("Code") == "Server.SpotInstanceTermination",
        ended_at=ended.timestamp() + 1 if ended and gone else None,
    )


def _describe(error: ClientError) -> str:
    return f"{error.response['Error']['Code']}: {error.response['Error'].get('Message', '')}"


@contextlib.contextmanager
def _raising(kind: type[CloudError]) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        raise kind(_describe(error)) from error
    except BotoCoreError as error:
        raise kind(str(error)) from error
