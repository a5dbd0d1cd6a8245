"""The MCP server: on standard input and output, as a resident service, and the relay to that service."""
