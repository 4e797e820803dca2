//! Each wait must last as long as its limit, and then end. They run side by side.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use super::{assert_lasts, resolver};
use crate::faults::agent::{Agent, Way, query, reply};
use crate::faults::{Stalled, frames, serve};
use crate::lab::{self, Gateway, Lab, PATIENCE, RawOrigin, read_until};

/// What it is, its limit in seconds, and something that returns when the gateway has given up.
type Wait<'a> = (&'a str, u64, &'a (dyn Fn() + Sync));

fn assert_each_lasts(waits: &[Wait]) {
    std::thread::scope(|scope| {
        for (name, seconds, wait) in waits {
            scope.spawn(move || println!("{name}: {:.1?} of {seconds}s", assert_lasts(seconds * 1000, wait)));
        }
    });
}

fn patient(stream: TcpStream) -> TcpStream {
    stream.set_read_timeout(Some(Duration::from_secs(70) + PATIENCE)).map(|()| stream).unwrap()
}

fn until_closed(mut stream: impl Read) {
    let _ = stream.read_to_end(&mut Vec::new());
}

#[track_caller]
fn until_told(stream: TcpStream, words: &str) {
    let reply = reply(&mut patient(stream)).unwrap();
    assert!(reply.status >= 400 && reply.body.contains(words), "{reply:?}");
}

#[test]
fn those_of_up_to_ten_seconds() {
    let (lab, origin) = (Lab::new(), Stalled::start());
    // With its queue full, its kernel answers no new connection.
    let deaf = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::listen(&deaf, 0).unwrap();
    let (_queued, port) = (TcpStream::connect(deaf.local_addr().unwrap()), deaf.local_addr().unwrap().port());
    let gateway =
        serve(&lab, &(origin.entries(&lab) + &lab.allow("deaf.test", &format!("ports = [{port}]"))));
    let agent = Agent::well_behaved(&lab, &gateway);
    let get = |url: String| agent.send(&format!("GET {url} HTTP/1.1\r\n\r\n")).unwrap();
    let login = lab.cli("token issue --role viewer --name kim --state-dir state").ok().out;
    let to_admin = |text: &str| {
        let mut stream = agent.connect(gateway.admin).unwrap();
        stream.write_all(text.as_bytes()).map(|()| stream).unwrap()
    };
    lab.names.delay("h1.test", Duration::MAX);
    assert_each_lasts(&[
        ("a lookup", 6, &|| until_told(get("http://h1.test:PORT/".into()), "did not answer for")),
        ("a connect", 10, &|| until_told(get(format!("http://deaf.test:{port}/")), "in 10 seconds")),
        ("an origin's TLS", 10, &|| until_told(get(format!("https://stalled.test:{}/", origin.port)), "TLS")),
        ("a query over TCP", 5, &|| until_closed(patient(agent.connect(gateway.dns).unwrap()))),
        ("a place among the resolver's connections", 5, &|| {
            let lab = Lab::new();
            let gateway = serve(&lab, "");
            let mut agent = Agent::well_behaved(&lab, &gateway);
            let connect = |number: u32| {
                agent.address = [127, 1, 0, (number / 32) as u8].into();
                agent.connect(gateway.dns).unwrap()
            };
            let mut open: Vec<_> = (0..1025).map(connect).collect();
            resolver::ask(&mut open[1024], &query("a.test")).unwrap();
        }),
        ("a head for the admin port", 10, &|| until_closed(patient(to_admin("GET /")))),
        ("a body for the admin port", 10, &|| {
            let head =
                format!("Host: localhost\r\nAuthorization: Bearer {}\r\nContent-Length: 2", login.trim());
            until_told(to_admin(&format!("GET /api/v1/login HTTP/1.1\r\n{head}\r\n\r\n")), "did not come");
        }),
    ]);
}

#[test]
#[ignore = "it waits for over a minute; tests/faults runs it"]
fn those_of_up_to_a_minute() {
    let (lab, origin) = (Lab::new(), Stalled::start());
    let pooled = RawOrigin::start(|stream| {
        read_until(stream, "\r\n\r\n");
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        until_closed(patient(stream.try_clone().unwrap()));
        String::new()
    });
    let more = [("pooled.test", format!("ports = [{}]", pooled.port)), ("held.test", "review = true".into())];
    let gateway =
        serve(&lab, &(origin.entries(&lab) + &more.map(|(host, keys)| lab.allow(host, &keys)).concat()));
    let agent = Agent::well_behaved(&lab, &gateway);
    let send = |text: &str| patient(agent.send(text).unwrap());
    let behind = |config: String, keys: &str, wait: &dyn Fn(&Lab, Gateway)| {
        let lab = Lab::new();
        lab.write("egressd.toml", config);
        let flags = lab.flags(&lab.allow("a.test", keys));
        wait(&lab, Gateway::start(&lab, &format!("--config egressd.toml {flags}")));
    };
    assert_each_lasts(&[
        ("silence", 30, &|| until_closed(send(""))),
        ("a head that trickles", 30, &|| {
            let mut stream = send("GET http://a.test:PORT/");
            (0..600).take_while(|_| stream.write_all(b"x").is_ok()).for_each(|_| {
                std::thread::sleep(Duration::from_millis(100));
            });
        }),
        ("the next request", 30, &|| until_closed(send("GET http://a.test:PORT/ HTTP/1.1\r\n\r\n"))),
        ("SOCKS", 30, &|| until_closed(send("\x05"))),
        ("a ClientHello", 30, &|| until_closed(send("CONNECT a.test:PORT HTTP/1.1\r\n\r\n\x16"))),
        ("the next stream", 30, &|| {
            let mut stream = agent.http2("a.test").unwrap();
            stream.sock = patient(stream.sock);
            while frames::read(&mut stream).unwrap().kind != frames::GO_AWAY {}
        }),
        ("a body that is held", 60, &|| {
            until_told(send("POST http://held.test:PORT/ HTTP/1.1\r\nContent-Length: 2\r\n\r\n"), "stalled");
        }),
        ("an idle connection to an origin", 60, &|| {
            gateway.ask(&format!("GET http://pooled.test:{}/ HTTP/1.1\r\n\r\n", pooled.port));
            std::thread::sleep(Duration::from_secs(55));
            pooled.results(1);
        }),
        ("a client that has left a stalled origin", 20, &|| {
            let stream = send(&format!("GET http://stalled.test:{}/left HTTP/1.1\r\n\r\n", origin.port));
            lab.event(json!({"path": "/left"}));
            rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
            drop(stream);
            std::thread::sleep(Duration::from_secs(15));
            lab.event(json!({"event": "done", "path": "/left"}));
        }),
        ("the upstream proxy", 30, &|| {
            behind(format!("[upstream]\nproxy = 'http://127.0.0.1:{}'", origin.port), "", &|_, gateway| {
                until_told(gateway.send("GET http://a.test:PORT/ HTTP/1.1\r\n\r\n"), "in 30 seconds");
            });
        }),
        ("a reviewer's service", 20, &|| {
            behind(
                format!("reviewer = 'http://localhost:{}/'", origin.port),
                "review = true",
                &|lab, gateway| {
                    until_told(gateway.send("DELETE http://a.test:PORT/ HTTP/1.1\r\n\r\n"), "review");
                    lab.assert_nothing_left();
                },
            );
        }),
        ("a stop", 30, &|| {
            behind(String::new(), "", &|_, gateway| {
                let mut stream = patient(gateway.send("GET http://a.test:PORT/events HTTP/1.1\r\n\r\n"));
                read_until(&mut stream, "data: one");
                lab::signal(&gateway.process, Signal::TERM);
                until_closed(stream);
            });
        }),
    ]);
    agent.visit(Way::Plain, "after", 1, || ()).unwrap();
}
