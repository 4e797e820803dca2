//! The `tunnel` and `tcp` modes, and how a tunnel may begin.

use std::io::Write;
use std::net::Shutdown;

use rustls::StreamOwned;
use serde_json::json;

use crate::lab::{Gateway, Lab, RawOrigin, Reply, read_all, read_until};

/// Its result is all that it received, and how that ended.
fn recorder() -> RawOrigin {
    RawOrigin::start(|stream| {
        let (received, is_clean) = read_all(stream);
        let _ = write!(stream, "got {}", received.len());
        format!("{} bytes, clean: {is_clean}", received.len())
    })
}

fn client_hello(gateway: &Gateway, server_name: &str) -> Vec<u8> {
    let mut hello = Vec::new();
    gateway.tls_client(server_name).write_tls(&mut hello).unwrap();
    hello
}

#[test]
fn a_tunnel_leaves_tls_untouched() {
    let lab = Lab::new();
    let gateway = lab.serve(&["c.test", "127.0.0.1"].map(|host| lab.allow(host, "mode = 'tunnel'")).concat());
    for host in ["c.test", "127.0.0.1"] {
        gateway.curl(&format!("https://{host}:PORT/ --cacert origin-ca.pem -H Authorization:mine")).ok();
        assert_eq!(lab.origin.last().header("authorization"), Some("mine"));
    }
    let done = lab.event(json!({"event": "done", "mode": "tunnel", "host": "c.test", "verdict": "allow"}));
    assert!(done["bytes_out"].as_u64() > Some(0) && done["bytes_in"].as_u64() > Some(0));
    assert!(lab.events(json!({"event": "request"})).is_empty());
}

#[test]
fn no_byte_is_forwarded_unless_the_server_name_agrees() {
    let (lab, origin) = (Lab::new(), recorder());
    let keys = format!("ports = [{}]", origin.port);
    let gateway =
        lab.serve(&(lab.allow("c.test", &format!("mode = 'tunnel'; {keys}")) + &lab.allow("a.test", &keys)));
    // An address as the name makes a hello without one.
    let openings = [
        ("c.test", client_hello(&gateway, "a.test")),
        ("c.test", client_hello(&gateway, "127.0.0.1")),
        ("a.test", client_hello(&gateway, "c.test")),
        ("c.test", b"\x16\x03\x01\x00\x04junk".into()),
        ("c.test", b"SSH-2.0-client\r\n".into()),
        ("c.test", b"GET / HTTP/1.1\r\nHost: b.test\r\nConnection: close\r\n\r\n".into()),
    ];
    for (host, opening) in openings {
        let mut stream = gateway.tunnel(&format!("{host}:{}", origin.port));
        stream.write_all(&opening).unwrap();
        assert!(!read_all(&mut stream).0.contains("got"));
    }
    assert_eq!(origin.results(5), ["0 bytes, clean: true"; 5]);
    crate::lab::eventually(|| lab.events(json!({"verdict": "deny", "reason": "name_mismatch"})).len() == 4);
}

#[test]
fn a_client_hello_may_come_early_or_in_pieces() {
    let lab = Lab::new();
    let gateway = lab.serve(&(lab.allow("a.test", "") + &lab.allow("c.test", "mode = 'tunnel'")));
    for (host, is_early) in [("a.test", true), ("a.test", false), ("c.test", true), ("c.test", false)] {
        let (mut config, mut hello) = (gateway.tls_config(), Vec::new());
        config.max_fragment_size = Some(300);
        let mut client = rustls::ClientConnection::new(config.into(), host.try_into().unwrap()).unwrap();
        while client.wants_write() {
            client.write_tls(&mut hello).unwrap();
        }
        let (early, late) = hello.split_at(if is_early { hello.len() } else { 3 });
        let mut stream = gateway.send("");
        stream
            .write_all(&[lab.at(&format!("CONNECT {host}:PORT HTTP/1.0\r\n\r\n")).as_bytes(), early].concat())
            .unwrap();
        assert_eq!(read_until(&mut stream, "\r\n\r\n"), "HTTP/1.0 200 OK\r\n\r\n");
        stream.write_all(late).unwrap();

        let mut tls = StreamOwned::new(client, stream);
        write!(tls, "GET / HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
        Reply::parse(&read_until(&mut tls, "\r\n\r\nok")).ok();
    }
}

#[test]
fn tcp_carries_any_bytes_and_a_half_close() {
    let origin = RawOrigin::start(|stream| {
        stream.write_all(b"banner ").unwrap();
        let received = read_all(stream).0;
        stream.write_all(received.repeat(500_000).as_bytes()).unwrap();
        received
    });
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("c.test", &format!("mode = 'tcp'; ports = [{}, 9]", origin.port)));
    let mut stream = gateway.tunnel(&format!("c.test:{}", origin.port));
    read_until(&mut stream, "banner ");
    stream.write_all(b"\x00raw").unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    assert!(read_all(&mut stream) == ("\0raw".repeat(500_000), true));
    lab.event(json!({"event": "done", "mode": "tcp", "bytes_out": 4, "bytes_in": 2_000_007}));
    gateway.ask("CONNECT c.test:9 HTTP/1.1\r\n\r\n").is(502, "upstream_failed");
}

#[test]
fn a_tunnel_over_its_cap_is_reset_at_both_ends() {
    let (lab, origin) = (Lab::new(), recorder());
    let keys = |caps| format!("mode = 'tcp'; ports = [{}]; {caps}", origin.port);
    let gateway = lab.serve(
        &(lab.allow("a.test", &keys("max_upload = 10")) + &lab.allow("b.test", &keys("max_response = 4"))),
    );
    let send = |host: &str, size: usize, is_all: bool| {
        let mut stream = gateway.tunnel(&format!("{host}:{}", origin.port));
        stream.write_all("x".repeat(size).as_bytes()).unwrap();
        if is_all {
            stream.shutdown(Shutdown::Write).unwrap();
        }
        read_all(&mut stream)
    };
    assert_eq!(send("a.test", 11, false), (String::new(), false));
    assert_eq!(origin.results(1), ["0 bytes, clean: false"]);
    assert_eq!(send("a.test", 10, true), ("got 10".into(), true));
    let (received, is_clean) = send("b.test", 1, true);
    assert!(received.len() <= 4 && !is_clean);
    lab.event(json!({"event": "done", "host": "a.test", "verdict": "deny", "reason": "upload_too_large"}));
    lab.event(json!({"event": "done", "host": "b.test", "verdict": "deny", "reason": "response_too_large"}));
}

#[test]
fn a_reset_by_the_origin_is_passed_on_and_logged() {
    let origin = RawOrigin::start(|stream| {
        rustix::net::sockopt::set_socket_linger(&*stream, Some(std::time::Duration::ZERO)).unwrap();
        read_until(stream, "bye")
    });
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("c.test", &format!("mode = 'tcp'; ports = [{}]", origin.port)));
    let mut stream = gateway.tunnel(&format!("c.test:{}", origin.port));
    stream.write_all(b"bye").unwrap();
    assert!(!read_all(&mut stream).1);
    lab.event(json!({"event": "done", "verdict": "error", "reason": "upstream_failed"}));
}

#[test]
fn a_lowered_cap_holds_for_a_tunnel_that_is_open() {
    let (lab, origin) = (Lab::new(), recorder());
    let entry =
        |cap| lab.allow("c.test", &format!("mode = 'tcp'; ports = [{}]; max_upload = {cap}", origin.port));
    let gateway = lab.serve(&entry(1_000_000));
    let mut stream = gateway.tunnel(&format!("c.test:{}", origin.port));
    gateway.reload(&entry(10));
    crate::lab::eventually(|| stream.write_all(b"x").is_err());
    lab.event(json!({"event": "done", "reason": "upload_too_large"}));
}
