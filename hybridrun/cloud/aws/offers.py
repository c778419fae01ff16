"""What AWS rents, and for how much."""

import json
import math
from collections.abc import Iterator
from datetime import datetime, timezone
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from hybridrun.model.cloud import Offer
from hybridrun.model.units import DOLLAR, Micros

if TYPE_CHECKING:
    from mypy_boto3_ec2 import EC2Client

DISK_GIB = 200
"""Room for the image that boots, an NGC image, and a job's files."""
PRICING_REGION = "us-east-1"

# A public address is $0.005 an hour. gp3 is $0.08 a GiB-month in the cheapest regions, so the
# ceiling allows for twice that.
_ADDRESS: Micros = 5_000
_DISK: Micros = math.ceil(DISK_GIB * 80_000 / 730)

_ON_DEMAND_FILTERS = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "instanceFamily": "GPU instance",
}


def list_offers(ec2: "EC2Client", pricing: Any, region: str) -> tuple[Offer, ...]:
    """The on-demand price is the ceiling: AWS reclaims a spot instance rather than pass it."""
    gpus = dict(_gpu_types(ec2))
    on_demand = _on_demand_prices(pricing, region)
    types = sorted(gpus.keys() & on_demand.keys())
    return tuple(
        Offer(
            f"aws/{region}",
            zone,
            name,
            *gpus[name],
            price=min(spot, on_demand[name]) + _ADDRESS + _DISK,
            ceiling=on_demand[name] + _ADDRESS + 2 * _DISK,
        )
        for (name, zone), spot in sorted(_spot_prices(ec2, types).items())
    )


def _gpu_types(ec2: "EC2Client") -> Iterator[tuple[str, tuple[str, int, int]]]:
    """Whole NVIDIA GPUs beside an x86 CPU: all that the image we boot can drive."""
    pages = ec2.get_paginator("describe_instance_types").paginate(
        Filters=[{"Name": "instance-type", "Values": ["g*", "p*"]}]
    )
    for kind in (kind for page in pages for kind in page["InstanceTypes"]):
        if "x86_64" not in kind["ProcessorInfo"]["SupportedArchitectures"]:
            continue
        for gpu in kind.get("GpuInfo", {}).get("Gpus", [])[:1]:
            whole = gpu.get("Count", 0) >= 1 and gpu.get("GpuPartitionSize", 1) >= 1
            if gpu["Manufacturer"] == "NVIDIA" and whole:
                memory = gpu["MemoryInfo"]["SizeInMiB"]
                yield kind["InstanceType"], (gpu["Name"], gpu["Count"], memory)


def _spot_prices(ec2: "EC2Client", types: list[Any]) -> dict[tuple[str, str], Micros]:
    if not types:
        return {}
    pages = ec2.get_paginator("describe_spot_price_history").paginate(
        InstanceTypes=types,
        ProductDescriptions=["Linux/UNIX"],
        StartTime=datetime.now(timezone.utc),
    )
    history = [row for page in pages for row in page["SpotPriceHistory"]]
    return {
        (row["InstanceType"], row["AvailabilityZone"]): _micros(row["SpotPrice"])
        for row in sorted(history, key=lambda row: row["Timestamp"])
    }


def _on_demand_prices(pricing: Any, region: str) -> dict[str, Micros]:
    wanted = {**_ON_DEMAND_FILTERS, "regionCode": region}
    pages = pricing.get_paginator("get_products").paginate(
        ServiceCode="AmazonEC2",
        Filters=[{"Type": "TERM_MATCH", "Field": key, "Value": wanted[key]} for key in wanted],
    )
    prices: dict[str, Micros] = {}
    for product in (json.loads(text) for page in pages for text in page["PriceList"]):
        name = product["product"]["attributes"]["instanceType"]
        for term in product["terms"].get("OnDemand", {}).values():
            for dimension in term["priceDimensions"].values():
                # Capacity blocks are listed beside the real price, at 0.
                if price := _micros(dimension["pricePerUnit"].get("USD", "0")):
                    prices[name] = max(price, prices.get(name, 0))
    return prices


def _micros(dollars: str) -> Micros:
    return math.ceil(Decimal(dollars) * DOLLAR)
