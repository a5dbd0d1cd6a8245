"""A Markdown vault: its notes, index, MCP server and keeper."""

__version__ = "0.1.0"
