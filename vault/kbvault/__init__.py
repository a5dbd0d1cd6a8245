"""A Markdown vault: its notes, index, MCP server and keeper."""
