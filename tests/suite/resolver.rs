//! The DNS front door, asked with dig.

use std::net::UdpSocket;

use hickory_resolver::proto::op::ResponseCode;
use serde_json::json;

use crate::lab::{Gateway, Lab, Ran};

/// The status, and then the data of each answer.
fn dig(lab: &Lab, gateway: &Gateway, words: &str) -> String {
    let server =
        format!("@{} -p {} +noall +comments +answer +tries=1 +time=15", gateway.dns.ip(), gateway.dns.port());
    let out = Ran::of(lab.program("dig").args(server.split(' ')).args(words.split(' '))).ok().out;
    let status = out.split("status: ").nth(1).unwrap().split(',').next();
    let answers =
        out.lines().filter(|line| !line.starts_with(';')).filter_map(|line| line.split_whitespace().last());
    status.into_iter().chain(answers).collect::<Vec<_>>().join(" ")
}

#[test]
fn allowed_names_get_their_addresses_over_udp_and_tcp() {
    let lab = Lab::new();
    let gateway = lab.serve(&(lab.allow("a.test", "") + &lab.allow("*.c.test", "wildcard = true")));
    lab.names.set("x.c.test", "127.0.0.5 ::1");
    for transport in ["+notcp", "+tcp"] {
        assert_eq!(dig(&lab, &gateway, &format!("{transport} A.tEsT A")), "NOERROR 127.0.0.1");
        assert_eq!(dig(&lab, &gateway, &format!("{transport} a.test AAAA")), "NOERROR");
        assert_eq!(dig(&lab, &gateway, &format!("{transport} x.c.test AAAA")), "NOERROR ::1");
    }
    assert!(lab.names.asked().iter().all(|asked| asked.ends_with(" a.test") || asked.ends_with(" x.c.test")));
    assert_eq!(
        lab.events(json!({"event": "dns", "verdict": "allow", "host": "a.test", "qtype": "A"})).len(),
        2
    );
}

#[test]
fn nothing_else_is_forwarded_and_every_query_is_logged() {
    let lab = Lab::new();
    let entries = ["a.test", "dns.google", "use-application-dns.net"].map(|host| lab.allow(host, ""));
    let gateway = lab.serve(&entries.concat());
    let queries = [
        ("marker.b.test A", "NXDOMAIN"),
        ("marker.a.test A +tcp", "NXDOMAIN"),
        ("marker.b.test TXT", "NXDOMAIN"),
        ("dns.google A", "NXDOMAIN"),
        ("use-application-dns.net A", "NXDOMAIN"),
        ("-x 127.0.0.1", "NXDOMAIN"),
        ("a\\.test A", "NXDOMAIN"),
        ("\\027[2J.a.test A", "NXDOMAIN"),
        ("127.1 A", "NXDOMAIN"),
        (". NS", "NXDOMAIN"),
        ("a.test TXT", "NOERROR"),
        ("a.test TYPE65", "NOERROR"),
        ("a.test TYPE64", "NOERROR"),
        ("a.test ANY", "NOERROR"),
        ("version.bind TXT CH", "NOTIMP"),
        ("a.test A +opcode=update", "NOTIMP"),
    ];
    for (query, expected) in queries {
        assert_eq!(dig(&lab, &gateway, query), expected, "{query}");
    }
    assert_eq!(lab.names.asked(), [""; 0]);
    assert_eq!(lab.events(json!({"event": "dns"})).len(), queries.len());
    lab.event(json!({"host": "use-application-dns.net", "verdict": "deny", "reason": "doh_blocked"}));
}

#[test]
fn answers_pass_the_address_guard_and_failures_are_told_apart() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("*.c.test", "wildcard = true; addresses = ['127.0.0.5']"));
    lab.names.set("mixed.c.test", "127.0.0.1 127.0.0.5");
    lab.names.set("empty.c.test", "");
    lab.names.fail("gone.c.test", ResponseCode::NXDomain);
    lab.names.fail("broken.c.test", ResponseCode::ServFail);
    let answers = ["mixed", "private", "empty", "gone", "broken"]
        .map(|name| dig(&lab, &gateway, &format!("{name}.c.test")));
    assert_eq!(answers, ["NOERROR 127.0.0.5", "NXDOMAIN", "NOERROR", "NXDOMAIN", "SERVFAIL"]);
    lab.event(json!({"event": "done", "host": "private.c.test", "reason": "address_not_allowed"}));
}

#[test]
fn a_stranger_is_refused_and_junk_does_no_harm() {
    let lab = Lab::new();
    let gateway =
        Gateway::start(&lab, &format!("{} --clients 127.0.0.1", lab.flags(&lab.allow("a.test", ""))));
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    for junk in [&b""[..], b"\x00", &[0xff; 600], b"\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\xc0\x0c"]
    {
        socket.send_to(junk, gateway.dns).unwrap();
    }
    assert_eq!(dig(&lab, &gateway, "-b 127.0.0.2 a.test"), "REFUSED");
    assert_eq!(lab.names.asked(), [""; 0]);
    assert_eq!(dig(&lab, &gateway, "a.test"), "NOERROR 127.0.0.1");
}
