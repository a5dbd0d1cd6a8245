"""What the roles and the provisioner leave on every agent VM."""

import json

testinfra_hosts = ["ansible://agents"]


def test_the_vault_is_mounted_with_its_options(host):
    mount = host.mount_point("/home/agent/kb")
    assert mount.filesystem == "nfs4"
    assert {"noexec", "nosuid", "nodev", "nosymfollow", "hard", "vers=4.2"} <= set(mount.options)


def test_the_service_runs_as_the_agent_and_answers(host):
    shown = host.check_output("systemctl show kbvault -p User -p ActiveState -p UnitFileState").split()
    assert sorted(shown) == ["ActiveState=active", "UnitFileState=enabled", "User=agent"]
    assert host.run("runuser -u agent -- /usr/local/bin/kb probe").rc == 0


def test_claude_code_knows_the_server(host):
    (server,) = json.loads(host.check_output("cat /home/agent/.claude.json"))["mcpServers"].values()
    assert [server["command"], *server["args"]] == ["/usr/local/bin/kb", "serve", "--vault", "/home/agent/kb"]


def test_the_agents_user_is_unprivileged(host):
    assert host.check_output("id --name --groups agent") == "agent"
