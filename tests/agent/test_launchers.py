import http.client

from hybridrun.agent import environment, rendezvous
from hybridrun.agent.runtimes.docker import settings
from hybridrun.model.gpus import GpuRequest
from hybridrun.model.spec import JobSpec, Launcher, Submission
from hybridrun.wire.messages import Order

ADDRESSES = ("192.0.2.1", "192.0.2.2")


def second_node(launcher=Launcher.NONE, **env):
    spec = JobSpec("train", gpus=GpuRequest(2), nodes=2, launcher=launcher, env=env)
    place = "ws2", "local", 1, ADDRESSES, ("GPU-a", "GPU-b")
    return Order(7, 1, Submission("", spec, ""), *place, 3, layout=(spec.ranks_on(2),) * 2)


def test_horovod_ranks_know_their_place_and_the_rendezvous():
    order = second_node(Launcher.HOROVOD)
    assert list(environment.ranks_of(order)) == [2, 3]
    variables = environment.rank_variables(order, 3, 5000, "eth1")
    names = "RANK SIZE LOCAL_RANK LOCAL_SIZE CROSS_RANK CROSS_SIZE GLOO_IFACE GLOO_RENDEZVOUS_ADDR"
    values = [variables[f"HOROVOD_{name}"] for name in names.split()]
    assert values == ["3", "4", "1", "2", "1", "2", "eth1", "192.0.2.1"]


def test_a_job_may_override_our_defaults_but_not_its_rank():
    order = second_node(Launcher.TORCHRUN, RANK="0", NCCL_SOCKET_IFNAME="ib0")
    variables = environment.job_variables(order, "/job", "/cache")
    variables |= environment.rank_variables(order, 2, 5000, "eth1")
    names = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")
    assert [variables[name] for name in names] == ["2", "4", "192.0.2.1", "ib0", "eth1"]


def test_without_a_launcher_the_command_starts_once_on_each_node():
    assert list(environment.ranks_of(second_node())) == [1]


def test_a_container_asks_for_its_gpus_by_uuid_and_for_ngcs_limits():
    asked = settings(second_node(), lock_memory=True)
    (gpus,) = asked["device_requests"]
    assert (gpus["DeviceIDs"], gpus["Count"]) == (["GPU-a", "GPU-b"], 0)
    limits = {each["Name"]: each["Hard"] for each in asked["ulimits"]}
    assert limits == {"memlock": -1, "stack": 67108864}


def test_the_rendezvous_stores_values_and_notes_who_came(tmp_path):
    server = rendezvous.serve(0, ["127.0.0.1"], tmp_path / "joined")

    def ask(method, body=None, source="127.0.0.1"):
        connection = http.client.HTTPConnection(*server.server_address, source_address=(source, 0))
        try:
            connection.request(method, "/global_/3", body)
            return (reply := connection.getresponse()).status, reply.read()
        except ConnectionError:
            return None
        finally:
            connection.close()

    assert [ask("GET"), ask("PUT", b"here"), ask("GET")] == [(404, b""), (200, b""), (200, b"here")]
    assert (tmp_path / "joined").read_text() == "3\n"
    assert ask("GET", source="127.0.0.2") is None
    server.shutdown()
    server.server_close()
