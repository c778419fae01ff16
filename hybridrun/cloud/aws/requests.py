"""The two requests that launch a rental. The same rental always gives the same fleet request."""

import base64
from typing import TYPE_CHECKING, Any, cast

from hybridrun.cloud.aws.offers import DISK_GIB
from hybridrun.model.cloud import Rental

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import (
        CreateFleetRequestTypeDef,
        ImageTypeDef,
        RequestLaunchTemplateDataTypeDef,
        TagTypeDef,
    )


def template_data(
    image: "ImageTypeDef",
    security_group: str,
    instance_profile: str,
    user_data: str,
    tags: list["TagTypeDef"],
) -> "RequestLaunchTemplateDataTypeDef":
    return {
        "ImageId": image["ImageId"],
        "SecurityGroupIds": [security_group],
        "IamInstanceProfile": {"Name": instance_profile},
        "UserData": base64.b64encode(user_data.encode()).decode(),
        "InstanceInitiatedShutdownBehavior": "terminate",
        "MetadataOptions": {"HttpTokens": "required"},
        "BlockDeviceMappings": [
            {
                "DeviceName": image["RootDeviceName"],
                "Ebs": {
                    "VolumeSize": DISK_GIB,
                    "VolumeType": "gp3",
                    "Encrypted": True,
                    "DeleteOnTermination": True,
                },
            }
        ],
        "TagSpecifications": [
            {"ResourceType": "instance", "Tags": tags},
            {"ResourceType": "volume", "Tags": tags},
        ],
    }


def fleet(name: str, rental: Rental, tags: list["TagTypeDef"]) -> "CreateFleetRequestTypeDef":
    """`name` is both the launch template's name and the client token."""
    request: CreateFleetRequestTypeDef = {
        "Type": "instant",  # The default kind would replace each instance that we terminate.
        "ClientToken": name,
        "LaunchTemplateConfigs": [
            {
                "LaunchTemplateSpecification": {"LaunchTemplateName": name, "Version": "1"},
                "Overrides": [
                    {"InstanceType": cast(Any, offer.instance_type), "AvailabilityZone": offer.zone}
                    for offer in rental.offers
                ],
            }
        ],
        "TargetCapacitySpecification": {
            "TotalTargetCapacity": rental.count,
            "DefaultTargetCapacityType": "spot",
        },
        "SpotOptions": {"AllocationStrategy": "price-capacity-optimized"},
        "TagSpecifications": [{"ResourceType": "fleet", "Tags": tags}],
    }
    if rental.count > 1:
        request["SpotOptions"] = {
            "AllocationStrategy": "price-capacity-optimized",
            "MinTargetCapacity": rental.count,
            "SingleAvailabilityZone": True,
            "SingleInstanceType": True,
        }
    return request
