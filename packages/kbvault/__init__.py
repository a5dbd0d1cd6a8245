"""A Markdown vault: its notes, index, search and MCP server."""

__version__ = "0.2.0"
