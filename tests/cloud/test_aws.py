"""The AWS provider, against the sandbox."""

import time
from dataclasses import replace

import pytest
from botocore.utils import InstanceMetadataFetcher

from hybridrun.cloud.aws.clients import Clients
from hybridrun.cloud.aws.provider import AwsProvider
from hybridrun.cloud.provider import Access, Refused
from hybridrun.config.inventory import read_inventory
from hybridrun.model.cloud import Bucket, InstanceSettings, Rental
from hybridrun.ssh import keys
from tests.support.waiting import until

SITE = "aws/us-east-1"


@pytest.fixture
def settings(sandbox):
    return read_inventory(sandbox.home.inventory).cloud.aws


def launch(provider, lease=600.0, now=None):
    key, now = keys.new_private_key(), now or time.time()
    offers = tuple(o for o in provider.offers(SITE) if o.instance_type == "g4dn.xlarge")
    rental = Rental("token", 1, offers, 1, now, now + lease)
    return provider.launch(rental, Access("ssh-ed25519 AAAA", key.decode(), keys.public_key(key)))


def test_offers_have_gpus_and_a_ceiling_above_on_demand(settings):
    offers = AwsProvider(settings, "ours").offers(SITE)
    cheapest = min(offers, key=lambda offer: offer.price)
    assert (cheapest.instance_type, cheapest.gpu, cheapest.gpus) == ("g4dn.xlarge", "T4", 1)
    assert cheapest.price < 526_000 < cheapest.ceiling


def test_a_repeated_launch_makes_one_instance_which_no_other_installation_sees(settings):
    ours = AwsProvider(settings, "ours")
    now = time.time()
    assert launch(ours, now=now)[0].id == launch(ours, now=now)[0].id
    assert len(ours.instances(SITE)) == 1
    assert AwsProvider(settings, "theirs").instances(SITE) == ()


def test_an_instance_that_no_agent_ever_reaches_powers_off_at_the_end_of_its_lease(settings):
    ours = AwsProvider(settings, "ours")
    began = time.time()
    launch(ours, lease=6)
    (gone,) = until(lambda: [each for each in ours.instances(SITE) if each.gone])
    assert gone.ended_at >= began + 5
    assert not gone.reclaimed


def test_a_missing_security_group_is_named_and_nothing_is_launched(settings):
    ours = AwsProvider(replace(settings, security_group="absent"), "ours")
    with pytest.raises(Refused, match="no security group 'absent'"):
        launch(ours)
    assert ours.instances(SITE) == ()


def test_the_inventorys_endpoint_and_keys_override_the_users_own(settings, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "production")
    monkeypatch.setenv("AWS_ENDPOINT_URL_EC2", "http://127.0.0.1:9")
    assert AwsProvider(settings, "ours").instances(SITE) == ()


def test_an_instance_looks_for_its_role_only_where_user_data_says(monkeypatch):
    asked = []
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setattr(
        InstanceMetadataFetcher,
        "retrieve_iam_role_credentials",
        lambda fetcher: asked.append(fetcher.get_base_url()),
    )
    bucket = Bucket("bucket", "prefix", "us-east-1", "http://127.0.0.1:9")
    settings = InstanceSettings(bucket, "http://127.0.0.1:9/metadata", 0, 0)
    Clients.of_instance(settings).get("s3", bucket.region)
    assert asked == ["http://127.0.0.1:9/metadata/"]
