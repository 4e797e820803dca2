//! Delivery of the audit log to other systems.

mod delivery;
mod formats;
mod limits;
mod services;
mod syslog;

use std::fs;
use std::io::{Read, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::lab::{Gateway, Lab, RawOrigin, eventually, read_until};

/// The secret of the credential `key`.
const KEY: &str = "the-sinks-own-secret";

struct Post {
    head: String,
    body: String,
}

/// A stand-in for one that takes events over HTTP.
struct Service {
    port: u16,
    kept: Arc<Mutex<Vec<String>>>,
}

impl Post {
    fn target(&self) -> &str {
        self.head.strip_prefix("POST ").unwrap().split(' ').next().unwrap()
    }

    fn header(&self, name: &str) -> &str {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    }
}

impl Service {
    /// `answer` adds what it keeps, and gives a status, which more headers may follow, and a body.
    fn start(
        answer: impl Fn(&Post, &mut Vec<String>) -> (&'static str, Value) + Send + Sync + 'static,
    ) -> Self {
        let kept = Arc::new(Mutex::new(Vec::new()));
        let store = kept.clone();
        let origin = RawOrigin::start(move |stream| {
            let mut post = Post { head: read_until(stream, "\r\n\r\n"), body: String::new() };
            let length = post.header("content-length").parse().unwrap();
            stream.take(length).read_to_string(&mut post.body).unwrap();
            let (status, body) = answer(&post, &mut store.lock());
            let _ = stream.write_all(format!("HTTP/1.1 {status}\r\n\r\n{body}").as_bytes());
            String::new()
        });
        Self { port: origin.port, kept }
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn sink(&self, kind: &str, keys: &str) -> String {
        format!("kind = '{kind}'; url = '{}'; {keys}", self.url())
    }

    fn kept(&self) -> Vec<String> {
        self.kept.lock().clone()
    }

    fn text(&self) -> String {
        self.kept().join("\n")
    }
}

/// `lines` follow `[[sinks]]`, with `;` between them. Returns the flags, with which `a.test` is allowed.
fn with_sinks(lab: &Lab, lines: &str) -> String {
    lab.write("key", KEY);
    let config = format!("[credentials.key]; source.file = 'key'; [[sinks]]; {lines}");
    lab.write("egressd.toml", lab.at(&config.replace("; ", "\n")));
    format!("--config egressd.toml {}", lab.flags(&lab.allow("a.test", "")))
}

fn serve<'a>(lab: &'a Lab, lines: &str) -> Gateway<'a> {
    Gateway::start(lab, &with_sinks(lab, lines))
}

fn logged(lab: &Lab) -> Vec<Value> {
    lab.events(json!({}))
}

/// Empty until a sink has made it.
fn read(lab: &Lab, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(lab.path(name)).unwrap_or_default()).into()
}

/// Leaves a sealed stream, from a gateway that had no sinks.
fn traffic(lab: &Lab) -> Vec<Value> {
    let gateway = lab.serve(&lab.allow("a.test", ""));
    gateway.curl("https://a.test:PORT/allowed").ok();
    gateway.curl("http://b.test/denied").refused("host_not_allowed");
    gateway.stop();
    logged(lab)
}

fn denial(detail: &str) -> Value {
    json!({"event": "request", "verdict": "deny", "host": "b.test", "detail": detail})
}

/// Puts a stream in the log, for numbers and texts that traffic does not readily give. Its hashes are made up.
fn plant(lab: &Lab, events: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let (stream, time) = ("20260101-000000-000000-0000", format!("{:.6}", jiff::Timestamp::now()));
    let complete = |(seq, mut event): (u64, Value)| {
        let mut common = json!({"v": 1, "node": "lab", "stream": stream, "seq": seq, "time": time, "hash": format!("{seq:064}")});
        event.as_object_mut().unwrap().append(common.as_object_mut().unwrap());
        event
    };
    let events: Vec<_> = (1..).zip(events).map(complete).collect();
    let lines: Vec<_> = events.iter().map(Value::to_string).collect();
    lab.write(&format!("state/audit/{stream}.000001.jsonl"), lines.join("\n") + "\n");
    events
}

#[track_caller]
fn await_all(events: &[Value], received: impl Fn() -> String) {
    assert!(!events.is_empty());
    eventually(|| {
        let text = received();
        events.iter().all(|event| text.contains(event["hash"].as_str().unwrap()))
    });
}

/// Of the first sink.
fn metric(gateway: &Gateway, name: &str) -> u64 {
    let (page, start) = (gateway.admin("/metrics").ok().body, format!("egressd_sink_{name}{{sink="));
    page.lines().find(|line| line.starts_with(&start)).unwrap().rsplit(' ').next().unwrap().parse().unwrap()
}

#[track_caller]
fn await_metric(gateway: &Gateway, name: &str, value: u64) {
    eventually(|| metric(gateway, name) == value);
}
