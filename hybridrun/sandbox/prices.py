"""The sandbox's prices, since moto has none."""

import json

# AWS's Linux on-demand prices in us-east-1, in 2026, in dollars an hour.
ON_DEMAND = {
    "g4dn.xlarge": 0.526,
    "g4dn.12xlarge": 3.912,
    "g5.xlarge": 1.006,
    "g5.12xlarge": 5.672,
    "p4d.24xlarge": 21.958,
}
ZONES = "abc"


def spot_price(instance_type: str, zone: str) -> float:
    """Made up: about a third of on-demand, and a little different in each zone."""
    return round(ON_DEMAND[instance_type] * (0.35 + 0.01 * ZONES.index(zone[-1])), 4)


def price_list() -> list[str]:
    """As the Pricing API's GetProducts has it."""
    return [
        json.dumps(
            {
                "product": {"attributes": {"instanceType": name}},
                "terms": {
                    "OnDemand": {
                        "term": {"priceDimensions": {"rate": {"pricePerUnit": {"USD": str(price)}}}}
                    }
                },
            }
        )
        for name, price in ON_DEMAND.items()
    ]
