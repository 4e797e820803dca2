"""The official SDK as a client, of a URL or a command. Prints each revision in which all held."""

import os
import sys

import anyio
from mcp import Client, StdioServerParameters
from mcp.types import ListRootsResult, Root


async def refused(call):
    try:
        await call
    except Exception as error:
        return "tool_not_allowed" in str(error)


async def roots(_):
    return ListRootsResult(roots=[Root(uri="file:///a")])


async def sample(*_):
    os._exit(3)  # It has no grant.


async def check(client):
    steps = []

    async def note(step, *_):
        steps.append(step)

    tools = (await client.list_tools()).tools
    assert [tool.name for tool in tools] == ["search", "roots", "sample"] and tools[0].description == "Find things"
    assert (await client.call_tool("roots")).content[0].text == "file:///a"
    assert await refused(client.call_tool("sample"))
    text = (await client.call_tool("search", {"q": "cats"}, progress_callback=note)).content[0].text
    assert text.startswith("cats") and "bob@" not in text and steps == [1], (text, steps)
    assert [it.name for it in (await client.list_resource_templates()).resource_templates] == ["open"]
    assert (await client.read_resource("doc://open/a")).contents[0].text == "a"
    assert [it.name for it in (await client.list_prompts()).prompts] == ["open"]
    assert (await client.get_prompt("open")).messages[0].content.text == "hello"
    assert await refused(client.call_tool("delete"))
    assert await refused(client.call_tool("search", {"q": "dogs"}))
    assert await refused(client.read_resource("doc://shut/a"))
    assert await refused(client.get_prompt("shut"))


async def main(first, *rest):
    server = StdioServerParameters(command=first, args=rest, env=dict(os.environ)) if rest else first
    callbacks = {"list_roots_callback": roots, "sampling_callback": sample}
    for mode in "auto", "legacy":
        async with Client(server, mode=mode, read_timeout_seconds=40, **callbacks) as client:
            await check(client)
            print(client.protocol_version)


anyio.run(main, *sys.argv[1:])
