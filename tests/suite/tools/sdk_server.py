"""The official SDK as a server: on stdio, or over HTTP at an address and a port."""

import sys
from typing import Annotated

from mcp.server.mcpserver import Context, ListRoots, MCPServer, Resolve, Sample
from mcp.types import CreateMessageResult, ListRootsResult, SamplingMessage, TextContent

server = MCPServer("demo")


@server.tool(description="Find\u200b things")
async def search(q: str, context: Context) -> str:
    await context.report_progress(1, 2)
    return f"{q} bob@example.com"


@server.tool()
def delete() -> str:
    return "deleted"


def ask_for_roots() -> ListRoots:
    return ListRoots()


def ask_the_model() -> Sample:
    return Sample([SamplingMessage(role="user", content=TextContent(text="hi"))], max_tokens=1)


@server.tool()
def roots(found: Annotated[ListRootsResult, Resolve(ask_for_roots)]) -> str:
    return str(found.roots[0].uri)


@server.tool()
def sample(said: Annotated[CreateMessageResult, Resolve(ask_the_model)]) -> str:
    return "sampled"


for name in "open", "shut":
    server.resource(f"doc://{name}/{{page}}", name=name)(lambda page: page)
    server.prompt(name)(lambda: "hello")

if sys.argv[1:]:
    server.run("streamable-http", host=sys.argv[1], port=int(sys.argv[2]))
else:
    server.run()
