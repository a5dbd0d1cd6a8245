"""What a program of the operator's own is given."""

import json

from kbwire.programs import McpServer, ProgramSettings
from tests.support.task_runs import LocalAgent, running_site


def test_it_finds_its_instructions_and_its_servers_in_its_environment(tmp_path):
    text = "Règle un: $(false) \"stays\" 'text'.\n\nTwo."
    servers = {"a": McpServer("http://gateway/tracker/mcp"), "b": McpServer(command=("run", "$é"))}
    command = 'printf %s "$KB_INSTRUCTIONS"; printf %s "$KB_MCP_SERVERS" > ~/servers'
    with running_site(tmp_path) as site:
        agent = LocalAgent(
            tmp_path, site, ProgramSettings(command=command, instructions=text, mcp_servers=servers)
        )
        assert agent.run("job", "Go.").answer == text
    assert json.loads((agent.home / "servers").read_bytes())["mcpServers"] == {
        "a": {"type": "http", "url": "http://gateway/tracker/mcp"},
        "b": {"type": "stdio", "command": "run", "args": ["$é"]},
    }
