//! Sizes and counts on the proxy's port, the admin port and the way to an origin.

use std::io::{Read, Write};

use serde_json::json;

use super::{assert_edge, padded};
use crate::faults::agent::{Agent, Way, reply};
use crate::faults::{frames, serve};
use crate::lab::{Gateway, Lab, RawOrigin, Reply, TOKEN, eventually, read_until};

/// Whether the request was served. If not, it must be refused with this code, and reach no origin.
#[track_caller]
pub fn passes(lab: &Lab, gateway: &Gateway, request: &str, reason: &str) -> bool {
    let (dialled, seen) = (lab.origin.connections(), lab.origin.seen().len());
    let reply = gateway.ask(request);
    if reply.status != 200 {
        assert_eq!(reply.header("egressd-reason"), Some(reason), "{reply:?}");
        assert_eq!((lab.origin.connections(), lab.origin.seen().len()), (dialled, seen));
    }
    reply.status == 200
}

fn fields(count: usize) -> String {
    (0..count).map(|number| format!("X-{number}: y\r\n")).collect()
}

pub fn post(url: &str, more: &str, body: &str) -> String {
    format!("POST {url} HTTP/1.1\r\n{more}Content-Length: {}\r\n\r\n{body}", body.len())
}

#[test]
fn a_requests_head() {
    let lab = Lab::new();
    let methods = format!("methods = ['GET', '{}']", "M".repeat(32));
    let gateway = serve(&lab, &lab.allow("odd.test", &methods));
    let passes = |request: String| passes(&lab, &gateway, &request, "bad_request");
    let start = lab.at("GET http://a.test:PORT/ HTTP/1.1\r\nHost: a.test:PORT\r\n");
    assert_edge(64 << 10, |size| passes(padded(&format!("{start}X: …\r\n\r\n"), ',', size)));
    assert_edge(100, |count| passes(format!("{start}{}\r\n", fields(count - 1))));
    assert_edge(32, |size| passes(format!("{} http://odd.test:PORT/ HTTP/1.1\r\n\r\n", "M".repeat(size))));

    // Over HTTP/2, each field counts 32 bytes more.
    let (agent, host) = (Agent::well_behaved(&lab, &gateway), lab.at("h1.test:PORT"));
    let others = ":methodGET:schemehttps:authority:path/h2x".len() + host.len() + 5 * 32;
    assert_edge((64 << 10) - 1, |size| {
        let mut stream = agent.http2("h1.test").unwrap();
        stream.write_all(&frames::request(1, &host, "/h2", &[("x", &",".repeat(size - others))])).unwrap();
        frames::body(&mut stream, 1).is_ok_and(|body| body == "ok")
    });
    assert_eq!(lab.origin.targets().iter().filter(|target| *target == "/h2").count(), 1);
}

#[test]
fn a_responses_head() {
    let origin = RawOrigin::start(|stream| {
        let head = read_until(stream, "\r\n\r\n");
        let (kind, number) = head.split(' ').nth(1).unwrap().split_once('=').unwrap();
        let (start, number) = ("HTTP/1.1 204 No Content\r\nConnection: close\r\n", number.parse().unwrap());
        let head = match kind {
            "/size" => padded(&format!("{start}X: …\r\n\r\n"), 'x', number),
            _ => format!("{start}{}\r\n", fields(number - 1)),
        };
        stream.write_all(head.as_bytes()).is_ok().to_string()
    });
    let lab = Lab::new();
    let gateway = serve(&lab, &lab.allow("raw.test", &format!("ports = [{}]", origin.port)));
    let status = |kind: &str, number: usize| {
        gateway.ask(&format!("GET http://raw.test:{}/{kind}={number} HTTP/1.1\r\n\r\n", origin.port)).status
    };
    // hyper looks at the size only between reads, and its last may be as long again.
    assert_eq!([128 << 10, (256 << 10) + 1].map(|size| status("size", size)), [204, 502]);
    assert_eq!([256, 257].map(|count| status("count", count)), [204, 502]);
}

#[test]
fn the_upstream_proxys_answer() {
    assert_edge(16 << 10, |size| {
        let answer = padded("HTTP/1.1 200 OK\r\nX: …\r\n\r\n", 'x', size).leak();
        let (lab, parent) = (Lab::new(), RawOrigin::replying(answer));
        lab.write("egressd.toml", format!("[upstream]\nproxy = 'http://127.0.0.1:{}'", parent.port));
        let flags = lab.flags(&lab.allow("a.test", "mode = 'tcp'"));
        let gateway = Gateway::start(&lab, &format!("--config egressd.toml {flags}"));
        reply(&mut gateway.send("CONNECT a.test:PORT HTTP/1.1\r\n\r\n")).unwrap().status == 200
    });
}

#[test]
fn streams_on_one_connection() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let mut stream = Agent::well_behaved(&lab, &gateway).http2("a.test").unwrap();
    let requests =
        (0..129).flat_map(|it| frames::request(2 * it + 1, &lab.at("a.test:PORT"), "/events", &[]));
    stream.write_all(&requests.collect::<Vec<_>>()).unwrap();
    let answers = std::iter::repeat_with(|| frames::read(&mut stream).unwrap());
    let answers = answers.filter(|frame| [frames::HEADERS, frames::RESET].contains(&frame.kind)).take(129);
    assert_eq!(Vec::from_iter(answers.filter(|it| it.kind == frames::RESET).map(|it| it.id)), [257]);
    assert_eq!(lab.origin.seen().len(), 128);
}

#[test]
fn idle_connections_to_one_origin() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    // `/echo` answers at once, and each keeps its connection until it has sent the rest.
    let begin = |_| agent.send("POST http://a.test:PORT/echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n");
    for dialled in [257, 258] {
        let mut open: Vec<_> = (0..257).map(|number| begin(number).unwrap()).collect();
        open.iter_mut().for_each(|stream| drop(read_until(stream, "\r\n\r\n")));
        assert_eq!(lab.origin.connections(), dialled);
        for mut stream in open {
            stream.write_all(b"0\r\n\r\n").unwrap();
            read_until(&mut stream, "0\r\n\r\n");
        }
        eventually(|| lab.events(json!({"event": "done"})).len() == lab.origin.seen().len());
    }
}

#[test]
fn a_client_hello() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let mut hello = Vec::new();
    gateway.tls_client("c.test").write_tls(&mut hello).unwrap();
    // Each record adds five bytes, and a padding extension makes up the rest.
    let of_size = |size: usize| {
        let (mut message, padding) = (hello[5..].to_vec(), size - 4 * 5 - (hello.len() - 5) - 4);
        let suites = 39 + usize::from(message[38]);
        let extensions = suites + 2 + usize::from(message[suites + 1]) + 2;
        message.extend([&[0, 21], &(padding as u16).to_be_bytes()[..], &vec![0; padding]].concat());
        for length in [2, extensions] {
            let rest = (message.len() - length - 2) as u16;
            message[length..length + 2].copy_from_slice(&rest.to_be_bytes());
        }
        let record = |part: &[u8]| [&[0x16, 3, 1], &(part.len() as u16).to_be_bytes()[..], part].concat();
        message.chunks(16 << 10).flat_map(record).collect::<Vec<_>>()
    };
    assert_edge((64 << 10) - 1, |size| {
        let (mut tunnel, mut first) = (gateway.tunnel("c.test:PORT"), [0]);
        tunnel.write_all(&of_size(size)).and_then(|()| tunnel.read_exact(&mut first)).unwrap();
        first == [0x16]
    });
    lab.event(json!({"event": "done", "reason": "bad_request", "bytes_out": 0}));
}

#[test]
fn caps_on_bodies_and_the_refs_of_a_push() {
    let lab = Lab::new();
    let entries =
        [("capped.test", "max_upload = 1000; max_response = 1000"), ("git.test", "git_push = ['*']")];
    let gateway = serve(&lab, &entries.map(|(host, keys)| lab.allow(host, keys)).concat());
    assert_edge(1000, |size| {
        passes(&lab, &gateway, &post("http://capped.test:PORT/", "", &"x".repeat(size)), "upload_too_large")
    });
    assert_edge(1000, |size| gateway.curl(&format!("http://capped.test:PORT/bytes?n={size}")).status == 200);

    let command = |size: usize| padded(&format!("{size:04x}{:040} {:040} refs/heads/…", 1, 2), 'x', size);
    let push = |commands: String| {
        let request = post("http://git.test:PORT/git-receive-pack", "", &(commands + "0000"));
        passes(&lab, &gateway, &request, "ref_not_allowed")
    };
    assert_edge(1024, |name| push(command(86 + name)));
    assert_edge(1 << 20, |size| push(command(1024).repeat(1023) + &command(size - 1023 * 1024 - 4)));
}

#[test]
fn what_an_agent_asks_of_the_gateway_itself() {
    let lab = Lab::new();
    let entries: String = (0..996).map(|number| lab.allow(&format!("h{number}.test"), "")).collect();
    let gateway = serve(&lab, &entries);
    let token = lab.cli("token issue --profile default --state-dir state").ok().out;
    let login = format!("Proxy-Authorization: Bearer {}\r\n", token.trim());
    let narrows = |asked: String| {
        passes(&lab, &gateway, &post("http://egressd.internal/tokens", &login, &asked), "bad_request")
    };
    assert_edge(16 << 10, |size| narrows(padded("{…}", ' ', size)));
    assert_edge(64, |size| narrows(json!({"agent": "a".repeat(size)}).to_string()));
    assert_edge(128, |size| narrows(json!({"tools": ["a".repeat(size)]}).to_string()));
    for key in ["hosts", "tools"] {
        assert_edge(32, |count| narrows(json!({key: vec!["a.test"; count]}).to_string()));
    }

    let listed = || {
        let page = gateway.curl("http://egressd.internal/").ok().json();
        (page["allow"].as_array().unwrap().len(), page["truncated"] == true)
    };
    assert_eq!(listed(), (1000, false));
    gateway.reload(&(lab.read("allow.toml") + &lab.allow("more.test", "")));
    assert_eq!(listed(), (1000, true));
}

#[test]
fn what_an_event_keeps() {
    let lab = Lab::new();
    let entries = [("logged.test", "on_secret = 'log'"), ("git.test", "git_push = ['*']")];
    let gateway = serve(&lab, &entries.map(|(host, keys)| lab.allow(host, keys)).concat());
    let done = |request: &str| {
        let before = lab.events(json!({"event": "done"})).len();
        gateway.ask(request).ok();
        eventually(|| lab.events(json!({"event": "done"})).len() > before);
        lab.event(json!({"event": "done"}))
    };
    assert_edge(1024, |size| {
        let path = padded("/…", ',', size);
        done(&format!("GET http://a.test:PORT{path} HTTP/1.1\r\n\r\n"))["path"] == path
    });
    assert_edge(16, |count| {
        let secrets: String = (0..count).map(|number| format!("{}{number:02} ", &TOKEN[..38])).collect();
        done(&post("http://logged.test:PORT/", "", &secrets))["findings"].as_array().unwrap().len() == count
    });
    assert_edge(16, |count| {
        let keys = fields(count).replace(':', "-Key:");
        done(&post("http://a.test:PORT/", &keys, ""))["stripped"].as_array().unwrap().len() == count
    });
    assert_edge(16, |count| {
        let command = |number| format!("0063{:040} {:040} refs/heads/{number:02}", 1, 2);
        let commands = (0..count).map(command).collect::<String>() + "0000";
        let event = done(&post("http://git.test:PORT/git-receive-pack", "", &commands));
        event["refs"].as_array().unwrap().len() == count
    });
}

#[test]
fn denials_that_get_an_event_each() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    agent.visit(Way::Refused, "under", 200, || ()).unwrap();
    agent.neighbour().visit(Way::Refused, "over", 300, || ()).unwrap();
    gateway.stop();
    let whole = |agent| lab.events(json!({"event": "request", "agent": agent, "count": null})).len();
    assert!(whole("127.0.0.2") == 200 && (200..300).contains(&whole("127.0.0.3")));
    lab.assert_nothing_left();
}

#[test]
fn the_admin_port() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    let login = lab.cli("token issue --role viewer --name kim --state-dir state").ok().out;
    let ask = |request: String| {
        let mut stream = agent.connect(gateway.admin).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        reply(&mut stream).unwrap_or(Reply::parse(""))
    };
    let head = format!("HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n", login.trim());
    assert_edge(16 << 10, |size| {
        let body = padded("{…}", ' ', size);
        ask(format!("GET /api/v1/login {head}Content-Length: {size}\r\n\r\n{body}")).status == 200
    });
    assert_edge(16 << 10, |size| {
        ask(padded("GET /healthz HTTP/1.1\r\nX: …\r\n\r\n", 'x', size)).status == 200
    });
}
