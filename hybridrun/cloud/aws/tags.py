"""The tags on all that we create. They are a stored format: keys may only be added."""

from datetime import datetime, timezone
from typing import TYPE_CHECKING

from hybridrun.model.cloud import Rental

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import TagTypeDef

FORMAT = "hybridrun:format"
INSTALLATION = "hybridrun:installation"
RENTAL = "hybridrun:rental"
LEASE = "hybridrun:lease-until"


def for_rental(installation: str, rental: Rental) -> list["TagTypeDef"]:
    return [
        {"Key": "Name", "Value": f"hybridrun-job-{rental.job}"},
        {"Key": FORMAT, "Value": "1"},
        {"Key": INSTALLATION, "Value": installation},
        {"Key": RENTAL, "Value": rental.token},
        for_lease(rental.lease_until),
    ]


def for_lease(until: float) -> "TagTypeDef":
    return {"Key": LEASE, "Value": f"{datetime.fromtimestamp(until, timezone.utc):%FT%TZ}"}
