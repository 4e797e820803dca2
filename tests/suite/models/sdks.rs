//! The vendors' own Python SDKs as the agent.

use serde_json::json;

use super::{OWN_KEYS, arrived, python, serve};
use crate::lab::{Lab, TOKEN};

/// Each client's `BASE` is filled in by the test.
const ANTHROPIC: &str = "import anthropic
client = anthropic.Anthropic(api_key='k', base_url='BASE', max_retries=0)";
const OPENAI: &str = "import openai
client = openai.OpenAI(api_key='k', base_url='BASE/v1', max_retries=0)";
const GEMINI: &str = "from google import genai
from google.genai import types
client = genai.Client(api_key='k', http_options={'base_url': 'BASE', 'api_version': 'v1beta'})";

/// Prints the fix that the SDK's exception names, for each of `calls`.
const PRINT_FIXES: &str = r"
import re
for call in calls:
    try:
        call()
    except Exception as error:
        print(re.search(r'--[a-z-]+ [\w.]+', error.message)[0])";

/// The origin answers each request with the file of the site that has its path.
fn script(client: &str, code: &str) -> String {
    format!("{}\n{code}", client.replace("BASE", "https://a.test:PORT/files"))
}

/// What the SDK reports for each of `calls`, none of which may reach the provider.
fn fixes(api: &str, client: &str, calls: &str) -> Vec<String> {
    let lab = Lab::new();
    let gateway = serve(&lab, api, "");
    let printed = python(&lab, &gateway, &script(client, &format!("{calls}{PRINT_FIXES}")));
    lab.assert_nothing_left();
    printed
}

/// The requests that arrive when `code` runs under a preset that has been pointed at the lab.
fn requests_under_preset(preset: &str, client: &str, code: &str) -> Vec<String> {
    let lab = Lab::new();
    let shown = lab.cli(&format!("presets show {preset}")).ok().out;
    let entry = format!("host = 'a.test'\nports = [PORT]\naddresses = ['127.0.0.0/8', '::1']\n{OWN_KEYS}");
    let lines = shown.lines().filter(|line| !line.starts_with("forward_headers"));
    let lines: Vec<_> = lines.map(|line| if line.starts_with("host =") { &entry } else { line }).collect();
    let gateway = lab.serve(&lab.at(&lines.join("\n")));
    python(&lab, &gateway, &format!("{}\n{code}", client.replace("BASE", "https://a.test:PORT")));
    let seen = lab.origin.seen();
    seen.iter().map(|seen| format!("{} {}", seen.method, seen.target.split('?').next().unwrap())).collect()
}

#[test]
fn anthropics_sdk_is_told_the_fix() {
    let calls = "
document = {'type': 'document', 'source': {'type': 'url', 'url': 'https://b.test/a.pdf'}}
result = [{'role': 'user', 'content': [{'type': 'tool_result', 'tool_use_id': 't', 'content': [document]}]}]
usual = dict(model='m', max_tokens=1, messages=[])
calls = [
    lambda: client.messages.count_tokens(model='m', messages=result),
    lambda: client.beta.messages.create(**usual, mcp_servers=[{'type': 'url', 'name': 'x', 'url': 'https://c.test/'}]),
    lambda: client.messages.batches.create(requests=[{'custom_id': '1', 'params': {**usual, 'messages': result}}]),
    lambda: client.messages.create(**usual, stream=True, tools=[{'type': 'web_fetch_20260318', 'name': 'web_fetch'}]),
]";
    let expected = ["--allow b.test", "--allow c.test", "--allow b.test", "--provider-tool web_fetch"];
    assert_eq!(fixes("anthropic", ANTHROPIC, calls), expected);
}

#[test]
fn openais_sdk_is_told_the_fix() {
    let calls = "
image = {'type': 'image_url', 'image_url': {'url': 'https://b.test/'}}
calls = [
    lambda: client.chat.completions.create(model='m', messages=[{'role': 'user', 'content': [image]}]),
    lambda: client.responses.create(tools=[{'type': 'mcp', 'server_label': 'x', 'server_url': 'https://c.test/'}]),
    lambda: client.responses.input_tokens.count(tools=[{'type': 'web_search'}]),
]";
    assert_eq!(
        fixes("openai", OPENAI, calls),
        ["--allow b.test", "--allow c.test", "--provider-tool web_search"]
    );
}

#[test]
fn googles_sdk_is_told_the_fix() {
    let calls = "
file = types.Part.from_uri(file_uri='https://b.test/a.png', mime_type='image/png')
calls = [
    lambda: client.models.generate_content(model='m', contents=[file]),
    lambda: client.models.generate_content(model='m', contents='x', config={'tools': [{'url_context': {}}]}),
    lambda: client.interactions.create(model='m', input='x', webhook_config={'uris': ['https://c.test/']}),
    lambda: client.interactions.create(model='m', input='x', tools=[{'type': 'google_search'}]),
]";
    let expected =
        ["--allow b.test", "--provider-tool web_fetch", "--allow c.test", "--provider-tool web_search"];
    assert_eq!(fixes("gemini", GEMINI, calls), expected);
}

#[test]
fn anthropics_sdk_sends_back_a_thought_that_was_streamed_in_pieces() {
    let lab = Lab::new();
    let (front, back) = TOKEN.split_at(20);
    let delta = |delta| json!({"type": "content_block_delta", "index": 0, "delta": delta});
    let empty = json!({"type": "thinking", "thinking": "", "signature": ""});
    let events = [
        json!({"type": "message_start", "message": {"role": "assistant", "content": [], "usage": {}}}),
        json!({"type": "content_block_start", "index": 0, "content_block": empty}),
        delta(json!({"type": "thinking_delta", "thinking": format!("caf\u{e9} {front}")})),
        delta(json!({"type": "thinking_delta", "thinking": back})),
        delta(json!({"type": "signature_delta", "signature": "EqQBCkYIBRgC"})),
        json!({"type": "content_block_stop", "index": 0}),
    ];
    let stream = events.map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()));
    lab.write("site/v1/messages", stream.concat());
    let code = "messages = []
for turn in range(2):
    with client.messages.stream(model='m', max_tokens=1, messages=messages) as stream:
        messages.append({'role': 'assistant', 'content': stream.get_final_message().content})";
    python(&lab, &serve(&lab, "anthropic", ""), &script(ANTHROPIC, code));
    assert_eq!(arrived(&lab)["messages"][0]["content"][0]["thinking"], format!("caf\u{e9} {TOKEN}"));
}

#[test]
fn googles_sdk_sends_back_a_signed_call() {
    let lab = Lab::new();
    let part = json!({"functionCall": {"name": "f", "args": {"key": TOKEN}}, "thoughtSignature": "ab+/cdef"});
    let answer = json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]});
    lab.write("site/v1beta/models/m:generateContent", answer.to_string());
    let code = "answer = client.models.generate_content(model='m', contents='x')
client.models.generate_content(model='m', contents=[answer.candidates[0].content])";
    python(&lab, &serve(&lab, "gemini", ""), &script(GEMINI, code));
    assert_eq!(arrived(&lab)["contents"][0]["parts"][0]["functionCall"]["args"]["key"], TOKEN);
}

#[test]
fn a_background_response_can_be_fetched_and_cancelled_under_the_preset() {
    let code = "responses = client.responses.with_raw_response
responses.create(model='m', input='x', background=True)
responses.retrieve('r', include=['message.input_image.image_url'])
responses.input_items.list('r')
responses.cancel('r')";
    assert_eq!(
        requests_under_preset("openai", OPENAI, code),
        [
            "POST /v1/responses",
            "GET /v1/responses/r",
            "GET /v1/responses/r/input_items",
            "POST /v1/responses/r/cancel"
        ]
    );
}

#[test]
fn a_background_interaction_can_be_fetched_and_cancelled_under_the_preset() {
    let code = "interactions = client.interactions.with_raw_response
interactions.create(model='m', input='x', background=True)
interactions.get('i')
interactions.cancel('i')";
    assert_eq!(
        requests_under_preset("gemini", GEMINI, code),
        ["POST /v1beta/interactions", "GET /v1beta/interactions/i", "POST /v1beta/interactions/i/cancel"]
    );
}
