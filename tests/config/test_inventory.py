import re

import pytest

from hybridrun.config.inventory import read_inventory
from hybridrun.model.errors import BadInput
from hybridrun.model.inventory import Workstation
from tests.support.site import EXAMPLES


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "inventory.yaml").write_text(text)
        return read_inventory(tmp_path / "inventory.yaml")

    return read


def test_with_no_file_or_no_machines_key_the_only_machine_is_localhost(tmp_path, read):
    assert read_inventory(tmp_path / "absent").machines == (Workstation("localhost"),)
    assert read("# nothing yet\n").machines == (Workstation("localhost"),)
    assert read("machines: []").machines == ()


def test_the_commented_inventories_say_what_they_seem_to():
    folder = EXAMPLES.parent / "inventory"
    lab, burst = (read_inventory(folder / name) for name in ("lab.yaml", "lab-and-aws.yaml"))
    assert [(each.name, each.gpus) for each in lab.machines][-1] == ("ws2", (1, 2, 3))
    assert lab.cloud == {}
    company = read_inventory(folder / "company-aws.yaml").cloud["aws"]
    assert (company.security_groups, company.public_address) == (
        {"eu-central-1": ("sg-0a1b2c3d",)},
        False,
    )
    assert burst.budget.monthly == 500_000_000
    assert (burst.cloud["aws"].idle_timeout, burst.burst.slowdown) == (120, 0.06)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("machines:\n- ws1\n- lab@ws1", ":3: ws1 is listed twice"),
        ("machines:\n- gpus: [0]", ":2: 'host' is missing here"),
        ("machines: [-oProxyCommand=x]", ":1: '-oProxyCommand=x' is not a host"),
        ("machines: [{host: a, python: 'p; rm x'}]", ":1: 'p; rm x' is not a program"),
        ("cloud:\n  aws: {bucket: abc, regions: [Ohio]}", ":2: 'Ohio' is not a region"),
        ("cloud:\n  aws: {bucket: abc, lease: 1s}", ":2: '1s' is not a lease from 10s to 7d"),
        ("cloud: {aws: {subnets: {us-east-2: subnet-0a}}}", ":1: subnets names us-east-2"),
        ("cloud: {aws: {tags: {Keep: 'true'}}}", ":1: a 'keep' tag would hide our instances"),
        ("budget: {monthly: lots}", ":1: 'lots' is not an amount of US dollars"),
        ("budget: {until: 30/06/2027}", ":1: '30/06/2027' is not a date"),
        ("cloud: {aws: {ssh_from: my-laptop}}", ":1: 'my-laptop' is not an IPv4 range"),
        ("cloud: {aws: {s3_sources: ['s3://abc/*']}}", ":1: 's3://abc/*' is not of the form"),
        ("cloud: {aws: {tags: {'hybridrun:installation': x}}}", ":1: 'hybridrun:installation' is"),
        (
            "cloud: {aws: {regions: [us-east-1, us-west-2], ami: ami-12}}",
            ":1: each region has its own ami",
        ),
        ("cloud: {aws: {endpoint_url: 'http://a:9x'}}", ":1: 'http://a:9x' is not a URL"),
        ("team: {max_hold: 0s}", ":1: '0s' leaves no time"),
        ("timeouts: {pausing: 0s}", ":1: '0s' leaves no time"),
        ("budget: 500", ":1: expected lines of 'key: value' here, with keys from monthly, total"),
    ],
)
def test_a_bad_inventory_gets_its_line_and_the_mend(read, text, message):
    with pytest.raises(BadInput, match=re.escape(f"inventory.yaml{message}")):
        read(text)
