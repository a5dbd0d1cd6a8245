"""The tools, each one function that the MCP server and the `kb` command both call."""
