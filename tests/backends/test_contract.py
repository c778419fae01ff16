"""What the scheduler relies on in every backend. To test a new one, add it to `opened`."""

import contextlib
import itertools
import json
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from hybridrun.backends import registry
from hybridrun.config.inventory import read_inventory
from hybridrun.model.cloud import (
    INSTANCE_FILES,
    LEASE_FILE,
    SETTINGS_FILE,
    Instance,
    InstanceSettings,
)
from hybridrun.model.inventory import Cleanup
from hybridrun.model.site import backend_of, place_of, saving_time_of
from hybridrun.scheduler.ownership import installation_of
from hybridrun.sync.store import Missing
from hybridrun.wire import codec
from tests.support.launching import a_request
from tests.support.site import Site
from tests.support.slurm import Cluster
from tests.support.waiting import until

TOKENS = (f"token-{number}" for number in itertools.count())


@pytest.fixture(scope="module", params=[*registry.MODULES, "batch", "memory"])
def opened(request, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        site = stack.enter_context(Site(tmp_path_factory.mktemp("site")))
        if request.param == "memory":
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.syspath_prepend(Path(__file__).with_name("memory"))
            backend = registry.load("memory_backend")
            settings = backend.settings_type()(str(site.root / "memory"))
        else:
            if request.param == "slurm":
                stack.enter_context(Cluster()).add_to(site, idle_timeout="10s")
            else:
                site.cli("sandbox", "up", "--machines", 0, "--cloud", request.param)
            ((name, settings),) = read_inventory(site.home.inventory).cloud.items()
            backend = registry.named(name)
        parts = backend.open(settings, installation_of(site.home), site.home.data)
        group = settings.site_groups()[0]
        yield SimpleNamespace(
            backend=backend, settings=settings, group=group, site=site, **parts._asdict()
        )


def launch(opened, lease=600.0):
    """Return the request, and the instance as the scheduler would record it."""
    where = {"site": opened.group.sites[0], "store": opened.group.store.id}
    request = a_request(opened.compute, lease, next(TOKENS), **where)
    (status,) = opened.compute.launch(request)
    times = status.launched_at, request.lease_until, request.lease_until
    what = request.offers[0], request.terms, request.store
    return request, Instance(status.id, request.token, *what, *times, (), (), None)


def status_of(opened, instance):
    return next((s for s in opened.compute.instances(instance.site) if s.id == instance.id), None)


def started(opened, instance):
    until(lambda: (status := status_of(opened, instance)) and status.address)
    return status_of(opened, instance)


def output_of(opened, instance, command):
    def attempt():
        try:
            shell = opened.compute.connect(replace(instance, address=address), ssh_config)
        except OSError:
            return None
        with contextlib.closing(shell), contextlib.closing(shell.run(command)) as stream:
            return b"".join(iter(lambda: stream.recv(1 << 16), b""))

    address = started(opened, instance).address
    ssh_config = read_inventory(opened.site.home.inventory).ssh_config
    return until(attempt)


def test_its_settings_name_its_sites_and_store_and_survive_json(opened):
    group = opened.group
    assert group.backend == backend_of(group.store.id) == opened.backend.name
    assert all(site.count("/") == 1 for site in group.sites)
    encoded = codec.encode(opened.settings)
    assert codec.decode(encoded, opened.backend.settings_type()) == opened.settings


def test_its_offers_are_at_the_site_and_have_prices_only_if_it_is_metered(opened):
    for site in opened.group.sites:
        offers = opened.compute.offers(site)
        assert {offer.site for offer in offers} == {site}
        assert all(offer.gpus for offer in offers if offer.on_demand), "only free CPUs are offered"
        assert any(offer.gpus for offer in offers)
        assert {offer.on_demand > 0 for offer in offers} == {opened.group.billing.metered}


def test_a_provider_that_bills_tells_its_time_once_it_has_been_called(opened):
    opened.compute.offers(opened.group.sites[0])
    told = opened.compute.time()
    assert told == (pytest.approx(time.time(), abs=5) if opened.group.billing.metered else None)


def test_a_repeated_launch_makes_one_instance_and_a_repeated_termination_ends_it(opened):
    request, instance = launch(opened)
    assert [status.id for status in opened.compute.launch(request)] == [instance.id]
    until(lambda: status_of(opened, instance))
    listed = opened.compute.instances(request.site)
    assert [status.id for status in listed if status.token == request.token] == [instance.id]
    for _ in range(2):
        opened.compute.terminate(instance)
    until(lambda: status_of(opened, instance).gone)
    assert not status_of(opened, instance).reclaimed


def test_another_installation_sees_none_of_its_instances_or_files(opened):
    _, instance = launch(opened)
    until(lambda: status_of(opened, instance))
    other = opened.backend.open(opened.settings, "0123456789ab", opened.site.root)
    assert other.compute.instances(instance.site) == ()
    place = place_of(opened.group.store.id)
    opened.storage.store(place).put("names/ours", b"data")
    assert other.storage.measure(place)[1] == 0
    opened.compute.terminate(instance)


def test_an_instance_has_its_lease_and_a_guest_that_shares_the_schedulers_store(opened):
    request, instance = launch(opened)
    installation, folder = installation_of(opened.site.home), f"~/{INSTANCE_FILES}"
    home = opened.backend.agent_home(opened.settings, installation, instance.site)
    folder = f"{home.workdir}/{installation}-{instance.id}" if home.has_pilot else folder
    lease, encoded = (
        output_of(opened, instance, f"sh -c 'until [ -s {path} ]; do sleep 0.1; done; cat {path}'")
        for path in (f"{folder}/{LEASE_FILE}", f"{folder}/{SETTINGS_FILE}")
    )
    # A container learns only how long its lease is, and counts from its own start.
    late = int(lease) - int(status_of(opened, instance).lease_until or request.lease_until)
    assert 0 <= late <= (10 if opened.group.is_sealed else 0)
    settings = codec.decode(encoded, InstanceSettings)
    granted = request.lease if home.has_pilot else opened.group.limits.lease
    assert settings.saving_time == pytest.approx(saving_time_of(granted))
    assert b"169.254." not in encoded, "the stand-in must give the guest an address of its own"
    guest = registry.load(settings.backend).guest(encoded)
    opened.storage.store(place_of(request.store)).put("attempts/1.1.0", b"from the scheduler")
    guest.store.put("attempts/1.1.0", b"from the guest")
    assert opened.storage.store(place_of(request.store)).get("attempts/1.1.0") == b"from the guest"
    assert (guest.eviction_time(), guest.eviction_is_likely()) == (None, False)
    opened.compute.terminate(instance)


def test_an_instance_ends_itself_when_its_lease_does(opened):
    request, instance = launch(opened, lease=4)
    lease_until = started(opened, instance).lease_until or request.lease_until
    until(lambda: status_of(opened, instance).gone)
    assert lease_until - 1 <= time.time() < lease_until + 60


def test_it_extends_leases_and_tells_prices_if_its_billing_rules_say_so(opened):
    _, instance = launch(opened)
    status, billing = started(opened, instance), opened.group.billing
    if billing.can_extend_lease:
        opened.compute.extend(replace(instance, lease_until=instance.lease_until + 60))
    if billing.metered:
        (since, price), *_ = opened.compute.price_history(instance, instance.launched_at)
        assert (since <= instance.launched_at, price) == (True, instance.offer.spot)
    assert status_of(opened, instance) == status
    opened.compute.terminate(instance)


def test_its_store_keeps_lists_measures_and_deletes(opened):
    store = opened.storage.store(place := place_of(opened.group.store.id))
    _, before = opened.storage.measure(place)
    with store.writing() as held:
        held.put("attempts/2.1.0", b"12345")
    assert [(item.key, item.size) for item in store.listing("attempts/2")] == [
        ("attempts/2.1.0", 5)
    ]
    assert opened.storage.measure(place) == (opened.group.store.site, before + 5)
    store.delete(["attempts/2.1.0"])
    with pytest.raises(Missing):
        store.get("attempts/2.1.0")
    assert opened.storage.registry_login("ubuntu:24.04") is None


def test_its_optional_parts_find_a_prepared_account_in_order(opened):
    assert opened.setup is None or opened.setup.plan() == []
    checker = opened.setup or opened.checker
    assert checker is None or all(check["ok"] for check in checker.checks())
    assert opened.setup is None or json.dumps(opened.setup.permissions(Cleanup(), may_delete=False))
    regions = {site.partition("/")[2] for site in opened.group.sites}
    assert opened.inspector is None or regions <= set(opened.inspector.regions())
