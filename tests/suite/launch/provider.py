"""A mock of Anthropic's and OpenAI's servers, with a model that follows a script.

The script is the last `<<step ;; step>>` in a prompt. A step is a shell command, `fetch URL` for Claude Code's fetch
tool, or `js CODE` for Codex's tool that runs JavaScript. After the last step the model repeats what the tools returned.
Requests are appended to requests.jsonl.
"""

import asyncio
import itertools
import json
import re
import ssl
import sys
from pathlib import Path

from aiohttp import WSMsgType, web

ADDRESS, API_KEY = sys.argv[1:]
PAGE = "The mirror is painted ochre."
# A PNG of one black pixel.
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
serial = itertools.count()
# Each refresh ends the tokens of the generation before it.
generation = 1


def strings_in(value):
    if isinstance(value, str):
        return [value]
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [text for child in children for text in strings_in(child)]


class Conversation:
    def __init__(self):
        self.scripts, self.results = [], []

    def hear(self, content):
        for text in strings_in(content):
            if scripts := re.findall(r"<<([^<].*?)>>", text if text.lstrip().startswith("<<") else ""):
                self.scripts.append(scripts[-1].split(" ;; "))
                self.results = []

    def next_step(self):
        steps = self.scripts[-1] if self.scripts else []
        return steps[len(self.results)] if len(self.results) < len(steps) else None

    def report(self):
        return "\n\n".join([*self.results, f"Script {len(self.scripts)} is complete."])


def event_stream(events):
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return web.Response(text=text, content_type="text/event-stream")


async def messages(request):
    asked = await request.json()
    conversation = Conversation()
    for turn in (turn for turn in asked["messages"] if turn["role"] == "user"):
        for block in turn["content"] if isinstance(turn["content"], list) else [{"text": turn["content"]}]:
            if block.get("type") == "tool_result":
                conversation.results.append(" ".join(strings_in(block.get("content"))))
            else:
                conversation.hear(block.get("text"))

    step = conversation.next_step() if asked.get("tools") else None
    if step is None:
        # A request without tools is a helper's, such as the one that sums up a fetched page.
        text = conversation.report() if asked.get("tools") else PAGE if PAGE in json.dumps(asked) else "Noted"
        start, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    else:
        is_fetch = step.startswith("fetch ")
        arguments = {"url": step.removeprefix("fetch "), "prompt": "Quote it"} if is_fetch else {"command": step}
        start = {"type": "tool_use", "id": f"toolu_{next(serial)}", "name": "WebFetch" if is_fetch else "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    usage = {"input_tokens": 2, "output_tokens": 2}
    head = {"id": f"msg_{next(serial)}", "type": "message", "role": "assistant", "model": asked["model"], "usage": usage}
    if not asked.get("stream"):
        return web.json_response({**head, "content": [{"type": "text", "text": "Noted"}], "stop_reason": "end_turn"})
    return event_stream([
        {"type": "message_start", "message": {**head, "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if step else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ])


def response_events(asked, conversation):
    for item in asked.get("input", []):
        if item.get("type") in ("function_call_output", "custom_tool_call_output"):
            conversation.results.append(" ".join(strings_in(item["output"])))
        elif item.get("role") == "user":
            conversation.hear(item["content"])
    step = conversation.next_step()
    if step and step.startswith("js "):
        item = {"type": "custom_tool_call", "call_id": f"call_{next(serial)}", "name": "exec", "input": step.removeprefix("js ")}
    elif step:
        arguments = json.dumps({"cmd": step})
        item = {"type": "function_call", "call_id": f"call_{next(serial)}", "name": "exec_command", "arguments": arguments}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": conversation.report()}]}
    response = {"id": f"resp_{next(serial)}"}
    yield {"type": "response.created", "response": response}
    if asked.get("generate", True):
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": response}


async def responses(request):
    if request.method == "POST":
        return event_stream(response_events(await request.json(), Conversation()))
    socket, conversation = web.WebSocketResponse(max_msg_size=0), Conversation()
    await socket.prepare(request)
    async for message in socket:
        if message.type == WSMsgType.TEXT:
            record(request, message.data)
            asked = message.json()
            conversation = conversation if asked.get("previous_response_id") else Conversation()
            for event in response_events(asked, conversation):
                await socket.send_json(event)
    return socket


async def chat(request):
    """aider has no tools, so its script is the new text of greeting.txt."""
    asked = await request.json()
    conversation = Conversation()
    conversation.hear([turn for turn in asked["messages"] if turn["role"] == "user"][-1]["content"])
    step = conversation.next_step()
    text = f"greeting.txt\n```\n{step}\n```\n" if step else "Change the greeting"
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    return web.json_response({"id": "chat", "object": "chat.completion", "model": asked["model"], "choices": [choice]})


async def search(_request):
    return web.json_response({"output": PAGE, "encrypted_output": "made-up-ciphertext"})


async def image(_request):
    return web.json_response({"created": 1, "data": [{"b64_json": PIXEL}]})


async def refresh(request):
    global generation
    asked = await request.json()
    if asked["grant_type"] != "refresh_token" or asked["refresh_token"] != f"made-up-refresh-{generation}":
        return web.json_response({"error": "invalid_grant"}, status=400)
    generation += 1
    answer = {"access_token": f"made-up-access-{generation}", "refresh_token": f"made-up-refresh-{generation}"}
    while Path("hold-refresh").exists():
        await asyncio.sleep(0.05)
    return web.json_response({**answer, "expires_in": 3600})


ACCOUNT = {"id": "account-1", "workspace_backend_origin": "NO_CONSTRAINT", "account_routing_override": "NO_CONSTRAINT"}
FIXED = {
    "/api/hello": {},
    "/v1/oauth/hello": {},
    "/api/web/domain_info": {"can_fetch": True},
    "/v1/models": {"data": [], "models": []},
    "/backend-api/wham/accounts/check": {"accounts": [ACCOUNT], "default_account_id": ACCOUNT["id"]},
}
MODELS = {
    "/v1/messages": messages,
    "/v1/responses": responses,
    "/backend-api/codex/responses": responses,
    "/v1/chat/completions": chat,
    "/v1/alpha/search": search,
    "/backend-api/codex/alpha/search": search,
    "/backend-api/codex/images/generations": image,
    "/backend-api/codex/images/edits": image,
}


def key_of(request):
    return request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix("Bearer ")


def record(request, body):
    with open("requests.jsonl", "a") as log:
        print(json.dumps({"host": request.host, "path": request.path, "key": key_of(request), "body": body}), file=log)


async def answer(request):
    record(request, await request.text())
    if request.path.endswith("/oauth/token"):
        return await refresh(request)
    if request.path == "/page":
        return web.Response(text=f"<p>{PAGE}</p>", content_type="text/html")
    if request.path in FIXED:
        return web.json_response(FIXED[request.path])
    if request.path not in MODELS:
        return web.json_response({}, status=404)
    if key_of(request) not in (API_KEY, f"made-up-access-{generation}"):
        return web.json_response({"error": {"message": "wrong key"}}, status=401)
    return await MODELS[request.path](request)


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("origin.pem")
application = web.Application(client_max_size=1 << 26)
application.router.add_route("*", "/{path:.*}", answer)
web.run_app(
    application, host=ADDRESS, port=443, ssl_context=context, shutdown_timeout=0.1, print=lambda _: print("ready", flush=True)
)
