"""The HTTP API, the viewer and the MCP server."""
