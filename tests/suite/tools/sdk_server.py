"""The official SDK as a server: on stdio, or over HTTP at an address and a port."""

import sys

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("demo")


@server.tool(description="Find\u200b things")
async def search(q: str, context: Context) -> str:
    await context.report_progress(1, 2)
    return f"{q} bob@example.com"


@server.tool()
def delete() -> str:
    return "deleted"


for name in "open", "shut":
    server.resource(f"doc://{name}/{{page}}", name=name)(lambda page: page)
    server.prompt(name)(lambda: "hello")

if sys.argv[1:]:
    server.run("streamable-http", host=sys.argv[1], port=int(sys.argv[2]))
else:
    server.run()
