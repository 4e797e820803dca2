//! JSON, the messages of MCP and of models' APIs, and the streams that they come in.

use serde_json::Value;
use tokio::io::BufReader;

use super::{Target, at_once, each, piece_size};
use crate::json::{Document, Json, is_hidden};
use crate::mcp::parsers::{Events, Line, Message, remove_hidden};
use crate::policy::model_api::{self, ModelApi};
use crate::policy::{Host, HostPattern};

pub const JSON: Target = Target {
    name: "json",
    run: json,
    seeds: || {
        each([r#"{"a\"1":[-1.50e+3,"\ud83d\ude00\u200b",true,null],"b":{}}"#, r#"["\ud83d\\ud83d",1]"#])
    },
};
pub const MCP: Target = Target {
    name: "mcp",
    run: mcp,
    seeds: || {
        each([
            r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","n\u200bame":"b"}}"#,
            r#"[{"jsonrpc":"2.0","result":{},"id":"x"},{"jsonrpc":"2.0","error":{"code":1}}]"#,
        ])
    },
};
pub const EVENTS: Target = Target {
    name: "events",
    run: events,
    seeds: || {
        each([
            "\u{feff}data: 1\r\n\r\n: alive\revent: endpoint\rdata: x\r\revent:message\ndata:[\ndata:]\n\n",
        ])
    },
};
pub const MODEL: Target = Target {
    name: "model",
    run: model,
    seeds: || {
        each([
            r#"{"tools":[{"type":"web_search","filters":{"allowed_domains":["a.test/x"]}}],"environment":"remote"}"#,
            r#"{"input":[{"image_url":"https://me@a.test/x?y"},{"type":"thinking","signature":"12345678"}]}"#,
        ])
    },
};

/// A request whose list of domains was narrowed can still be read, and a signed string lies between quotes.
fn model(input: &[u8]) {
    let host: Host = "a.test".parse().unwrap();
    for string in model_api::signed_strings(&host, input) {
        assert_eq!([input[string.span.start - 1], input[string.span.end]], *b"\"\"");
    }
    let open = [HostPattern::Exact(host)];
    for api in [ModelApi::Anthropic, ModelApi::OpenAi, ModelApi::Gemini] {
        let Ok(demands) = model_api::read_request(api, "/", input) else { continue };
        for narrowed in demands.domain_lists.iter().filter_map(|list| list.narrow(input, &open).ok()?) {
            let mut sent = input.to_vec();
            sent.splice(narrowed.span, narrowed.text.into_bytes());
            assert!(Document::parse(&sent).is_ok());
        }
    }
}

/// What is written means to another parser what was read, and is read back the same.
fn json(input: &[u8]) {
    let Ok(value) = Json::read_mended(input) else { return };
    let written = value.to_string();
    assert!(!written.contains(is_hidden) && Json::read(written.as_bytes()) == Ok(value));
    if let Ok(other) = serde_json::from_slice::<Value>(input) {
        assert_eq!(written.parse::<Value>().unwrap(), other);
    }
}

/// A message that is written anew is the same message, in either direction.
fn mcp(input: &[u8]) {
    let from_client = |bytes: &[u8]| Message::from_client(&Line { bytes: bytes.into(), is_cut: false });
    let sent = from_client(input).ok().map(Message::into_json);
    let answers = Message::from_server(input).into_iter().flatten().map(Message::into_json);
    for mut message in answers.collect::<Vec<_>>() {
        assert!(sent.as_ref().is_none_or(|sent| *sent == message));
        let again = from_client(message.to_string().as_bytes()).ok().map(Message::into_json);
        assert_eq!(again.as_ref(), Some(&message));
        remove_hidden(&mut message);
        assert_eq!(Json::read(message.to_string().as_bytes()), Ok(message));
    }
}

/// The size of the pieces changes nothing, and a line is either whole or said to be cut.
fn events(input: &[u8]) {
    let [whole, cut] = [input.len() + 1, piece_size(input)].map(|size| {
        let mut events = Events::new(BufReader::with_capacity(size, input));
        Vec::from_iter(std::iter::from_fn(|| at_once(events.next()).unwrap()).map(|data| data.bytes))
    });
    assert_eq!(whole, cut);
    let mut from = BufReader::with_capacity(piece_size(input), input);
    for sent in
        input.split_inclusive(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line))
    {
        let line = at_once(Line::read(&mut from, 100)).unwrap().unwrap();
        assert!(if sent.len() > 100 { line.is_cut && line.bytes.len() <= 1024 } else { line.bytes == sent });
    }
}
