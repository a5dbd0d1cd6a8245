"""What the guest roles leave in the container of `molecule test -s container`."""

import json
import tomllib

from tests.support.live import eventually

testinfra_hosts = ["ansible://agents"]
AS_AGENT = "runuser -u agent -- "


def answers(host):
    return eventually(lambda: host.run(AS_AGENT + "/usr/local/bin/kb probe").rc == 0, seconds=30)


def test_the_service_runs_as_the_unprivileged_agent(host):
    shown = host.check_output("systemctl show kbvault -p User -p ActiveState -p UnitFileState").split()
    assert sorted(shown) == ["ActiveState=active", "UnitFileState=enabled", "User=agent"]
    assert (host.user("agent").groups, answers(host)) == (["agent"], True)


def test_the_service_comes_back_after_a_crash(host):
    before = host.check_output("systemctl show kbvault -p MainPID --value")
    host.check_output("systemctl kill --signal KILL kbvault")
    assert eventually(
        lambda: host.check_output("systemctl show kbvault -p MainPID --value") not in ("0", before),
        seconds=30,
    )
    assert answers(host)


def test_a_note_is_written_and_found(host):
    kb = AS_AGENT + "/usr/local/bin/kb "
    host.check_output(
        f"echo %s | {kb} write memories/nfs.md --vault /home/agent/kb", "Relancer le déploiement."
    )
    assert "memories/nfs.md" in host.check_output(kb + "search deployer --vault /home/agent/kb")


def test_each_client_knows_the_server(host):
    claude = json.loads(host.file("/home/agent/.claude.json").content_string)["mcpServers"]
    codex = tomllib.loads(host.file("/home/agent/.codex/config.toml").content_string)["mcp_servers"]
    assert [server["command"] for server in (*claude.values(), *codex.values())] == ["/usr/local/bin/kb"] * 2
