"""What moto's EC2 lacks: spot prices, and fleets that choose, tag, and heed their client token."""

import uuid
from datetime import datetime, timezone
from typing import Any

from moto.core.responses import ActionResult
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.responses import EC2Response

from hybridrun.sandbox import prices
from hybridrun.sandbox.instances import Instances

MAX_USER_DATA = 16 << 10


def teach_moto(instances: Instances) -> None:
    """Replace moto's handlers, in this process."""
    fleets = _Fleets(instances)
    EC2Response.create_fleet = lambda call: fleets.create(call)
    EC2Response.describe_spot_price_history = _spot_price_history


def _spot_price_history(call: Any) -> Any:
    wanted = call._get_param("InstanceTypes", []) or prices.ON_DEMAND
    history = [
        {
            "InstanceType": name,
            "ProductDescription": "Linux/UNIX",
            "SpotPrice": str(prices.spot_price(name, zone)),
            "AvailabilityZone": zone,
            "Timestamp": datetime.now(timezone.utc),
        }
        for name in wanted
        if name in prices.ON_DEMAND
        for zone in (call.region + letter for letter in prices.ZONES)
    ]
    return ActionResult({"SpotPriceHistory": history})


class _Fleets:
    def __init__(self, instances: Instances) -> None:
        self._instances = instances
        self._by_token: dict[tuple[str, str], tuple[Any, dict[str, Any]]] = {}

    def create(self, call: Any) -> Any:
        call.error_on_dryrun()
        if call._get_param("Type") != "instant":
            raise EC2ClientError("InvalidParameterValue", "The sandbox has only instant fleets.")
        request = call._get_params()
        token = call.region, request.get("ClientToken") or uuid.uuid4().hex
        if token not in self._by_token:
            self._by_token[token] = request, self._launch(call)
        first_request, reply = self._by_token[token]
        if request != first_request:
            raise EC2ClientError("IdempotentParameterMismatch", "The token had other parameters.")
        return ActionResult(reply)

    def _launch(self, call: Any) -> dict[str, Any]:
        backend, (config,) = call.ec2_backend, call._get_param("LaunchTemplateConfigs")
        template = config["LaunchTemplateSpecification"]
        data = backend._get_template_from_args(template).data
        user_data = data["UserData"].decode()
        if len(user_data.encode()) > MAX_USER_DATA:
            raise EC2ClientError("InvalidUserData.Malformed", "User data is limited to 16384 bytes")
        backend.describe_images(ami_ids=[data["ImageId"]])
        choice = min(
            config["Overrides"],
            key=lambda each: prices.spot_price(each["InstanceType"], each["AvailabilityZone"]),
        )
        records = backend.run_instances(
            data["ImageId"],
            call._get_param("TargetCapacitySpecification")["TotalTargetCapacity"],
            None,
            [],
            launch_template=template,
            instance_type=choice["InstanceType"],
            is_instance_type_default=False,
            region_name=call.region,
            placement=choice["AvailabilityZone"],
            lifecycle="spot",
            instance_initiated_shutdown_behavior=data.get("InstanceInitiatedShutdownBehavior"),
        ).instances
        try:
            for record in records:
                self._instances.boot(record, user_data)
        except ValueError as error:
            backend.terminate_instances([record.id for record in records])
            raise EC2ClientError("InvalidUserData.Malformed", str(error)) from None
        launched = {
            "InstanceIds": [record.id for record in records],
            "InstanceType": choice["InstanceType"],
            "Lifecycle": "spot",
            "LaunchTemplateAndOverrides": {
                "LaunchTemplateSpecification": template,
                "Overrides": choice,
            },
        }
        return {"FleetId": f"fleet-{uuid.uuid4()}", "Errors": [], "Instances": [launched]}
