import pytest


@pytest.mark.parametrize("own_address", [None, "127.0.1.1"])
def test_a_node_on_the_schedulers_machine_is_reached_where_the_others_see_it(world, own_address):
    world.add_machine("here", 1, address=own_address, scheduler_address=own_address)
    world.add_machine("there", 1, address="192.0.2.2", scheduler_address="192.0.2.1")
    world.report(world.submit(nodes=2))
    (order,) = world.orders("there").attempts
    assert order.addresses == ("192.0.2.1", "192.0.2.2")
