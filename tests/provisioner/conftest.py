import pytest

from tests.support import ceph_site
from tests.support.local_machine import local_machine
from tests.support.simulated_cluster import Cluster
from tests.support.sshd import Site


def leave_operators_environment(monkeypatch, folder):
    for name in ("KBFLEET_TOKEN", "KBFLEET_SSH_KEY", "KBFLEET_FILE", "SSH_AUTH_SOCK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))


@pytest.fixture(autouse=True)
def _no_operator_environment(monkeypatch, tmp_path):
    leave_operators_environment(monkeypatch, tmp_path)


@pytest.fixture(params=["8", "9"])
def version(request):
    return request.param


@pytest.fixture
def bare(tmp_path):
    """A node with nothing on it yet."""
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def bare_each_version(tmp_path, version):
    with Cluster(tmp_path, version) as cluster:
        yield cluster
        assert not cluster.api_server.faults.unfired


@pytest.fixture(scope="session")
def applied_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("applied")
    with pytest.MonkeyPatch.context() as monkeypatch, Cluster(folder) as cluster:
        leave_operators_environment(monkeypatch, folder)
        cluster.apply()
    return cluster


@pytest.fixture
def cluster(bare, applied_once):
    """Two workspaces and three agents, applied."""
    bare.copy_from(applied_once)
    return bare


@pytest.fixture(scope="session")
def on_ceph(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ceph")
    with pytest.MonkeyPatch.context() as monkeypatch:
        leave_operators_environment(monkeypatch, folder)
        return ceph_site.prepare(folder)


@pytest.fixture
def site(tmp_path_factory, monkeypatch):
    """A real sshd, and a home that leads to it. The folder's name is short, since it holds sockets."""
    with Site(tmp_path_factory.mktemp("ssh")) as made:
        monkeypatch.setenv("HOME", str(made.home))
        yield made


@pytest.fixture
def machine():
    with local_machine() as made:
        yield made
