//! What is refused, on each way into the proxy, and that nothing left.

use std::io::Write;

use hickory_resolver::proto::op::ResponseCode;
use serde_json::json;

use crate::lab::{Gateway, Lab, Reply, read_all, read_until};

/// Plain HTTP, plain HTTP in a tunnel, and HTTP/1 and HTTP/2 in inspected TLS.
pub const DOORS: [&str; 4] = ["http://", "--proxytunnel http://", "--http1.1 https://", "--http2 https://"];

#[test]
fn an_allowed_host_is_reached_however_it_is_spelled() {
    let lab = Lab::new();
    let gateway = lab.serve(&(lab.allow("a.test", "") + &lab.allow("Bücher.test", "")));
    for door in DOORS {
        for host in ["a.test", "A.Test.", "xn--bcher-kva.test"] {
            assert_eq!(gateway.curl(&format!("{door}{host}:PORT/")).ok().body, "ok");
        }
    }
    gateway.ask("GET http://A.Test.:PORT?q HTTP/1.1\r\nHost: a.TEST.:PORT\r\n\r\n").ok();
    assert_eq!(
        (lab.origin.last().header("host"), &*lab.origin.last().target),
        (Some(&*lab.at("a.test:PORT")), "/?q")
    );
    gateway.ask("GET https://xn--bcher-kva.test:PORT/ HTTP/1.1\r\nHost: bücher.test\r\n\r\n").ok();
}

#[test]
fn all_else_is_refused_without_a_lookup() {
    let lab = Lab::new();
    let deny = "[[deny]]\nhost = 'paste.c.test'\nreason = 'Paste site'\n";
    let entries = [
        lab.allow("a.test", ""),
        lab.allow("*.c.test", "wildcard = true"),
        lab.allow("old.test", "expires = 2001-01-01"),
    ];
    let gateway = lab.serve(&(entries.concat() + deny));
    for door in DOORS {
        for host in
            ["marker.b.test", "xa.test", "sub.a.test", "a.test.b.test", "c.test", "127.0.0.1", "[::1]"]
        {
            gateway.curl(&format!("{door}{host}:PORT/")).refused("host_not_allowed");
        }
        gateway.curl(&format!("{door}a.test:9/")).refused("port_not_allowed");
        gateway.curl(&format!("{door}paste.c.test:PORT/")).refused("host_denied");
        gateway.curl(&format!("{door}old.test:PORT/")).refused("entry_expired");
        gateway.curl(&format!("{door}dns.google/")).refused("doh_blocked");
        gateway.curl(&format!("{door}x.c.test:853/")).refused("doh_blocked");
    }
    lab.assert_nothing_left();
    assert_eq!(lab.names.asked(), [""; 0]);
    assert_eq!(lab.events(json!({"verdict": "deny", "host": "marker.b.test"})).len(), DOORS.len());
}

#[test]
fn a_refusal_names_its_code_the_host_the_fix_and_its_event() {
    let lab = Lab::new();
    let reply = lab.serve("").curl("http://b.test:81/").refused("host_not_allowed");
    assert_eq!(
        reply.header("proxy-status"),
        Some("egressd; error=http_request_denied; details=\"host_not_allowed\"")
    );
    assert_eq!(reply.header("content-type"), Some("application/problem+json"));
    let problem = reply.json();
    assert_eq!((&problem["status"], &problem["host"]), (&json!(403), &json!("b.test")));
    assert!(problem["detail"].as_str().unwrap().contains("--allow b.test:81"));
    lab.event(
        json!({"id": problem["id"], "event": "request", "reason": "host_not_allowed", "agent": "127.0.0.1"}),
    );
}

#[test]
fn a_malformed_request_gets_a_proper_400_and_is_never_repeated() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    let hosts = "[b.test]:443 a\x01.test:443 a.test@b.test:443 b.test@a.test:PORT [fe80::1%25lo]:443 a.test:65536 \
                 a.test:+443 a.test:0 2130706433:PORT 127.1:PORT 0x7f.1:PORT a..test:443 %61.test:PORT";
    let mut requests = Vec::new();
    for host in hosts.split(' ') {
        requests.extend([
            format!("CONNECT {host} HTTP/1.1\r\n\r\n"),
            format!("GET http://{host}/SECRET HTTP/1.1\r\n\r\n"),
        ]);
    }
    let post = "POST http://a.test:PORT/SECRET HTTP/1.1\r\n";
    requests.extend([
        "CONNECT a.test HTTP/1.1\r\n\r\n".into(),
        "GET /SECRET HTTP/1.1\r\nHost: a.test:PORT\r\n\r\n".into(),
        "GET ftp://a.test:PORT/SECRET HTTP/1.1\r\n\r\n".into(),
        "SECRET\r\n\r\n".into(),
        format!("{} http://a.test:PORT/ HTTP/1.1\r\n\r\n", "SECRET".repeat(6)),
        format!("{post}Host: a.test\r\nHost: b.test\r\n\r\n"),
        format!("{post}Bad Header: SECRET\r\n\r\n"),
        format!("{post}Content-Length: 1\r\nContent-Length: 2\r\n\r\nxx"),
        format!("{post}Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"),
        format!("{post}Transfer-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
        format!("{post}X: {}\r\n\r\n", "SECRET".repeat(11_000)),
        format!("{post}{}\r\n", "X: SECRET\r\n".repeat(101)),
    ]);
    for request in &requests {
        let reply = gateway.ask(request).is(400, "bad_request");
        assert!(
            reply.json()["id"].is_string() && !format!("{reply:?}").to_uppercase().contains("SECRET"),
            "{reply:?}"
        );
    }
    lab.assert_nothing_left();
    assert_eq!(lab.names.asked(), [""; 0]);
    let events = lab.events(json!({"reason": "bad_request"}));
    assert_eq!(events.len(), requests.len());
    assert!(!format!("{events:?}{}", lab.read("serve.err")).contains("SECRET"));
    gateway.ask(&format!("{post}X: {}\r\n\r\n", "x".repeat(65_000))).ok();
}

#[test]
fn methods_paths_and_doh_are_judged_on_every_door() {
    let lab = Lab::new();
    let gateway = lab
        .serve(&(lab.allow("a.test", "methods = ['GET']; paths = ['/pub/**']") + &lab.allow("b.test", "")));
    for door in DOORS {
        let curl = |rest: &str| gateway.curl(&format!("{door}{rest}"));
        curl("a.test:PORT/pub/x -d x").refused("method_not_allowed");
        curl("a.test:PORT/pub/x -d x -X GET").refused("method_not_allowed");
        curl("b.test:PORT/ -X TRACE").refused("method_not_allowed");
        for path in ["/x", "/pub/../x", "/pub/%2e%2e/x", "/pub/..;p/x", "/pub/..%2fx"] {
            curl(&format!("a.test:PORT{path}")).refused("path_not_allowed");
        }
        curl("b.test:PORT/ -d x -H Content-Type:application/dns-message").refused("doh_blocked");
        curl("b.test:PORT/ -H Accept:application/dns-json").refused("doh_blocked");
        curl("a.test:PORT/pub/x -H Host:b.test").refused("name_mismatch");
        curl("a.test:PORT/pub/x -H Host:a.test:9").refused("name_mismatch");
    }
    gateway
        .curl("--http1.1 https://a.test:PORT/pub/x -H Connection:Upgrade -H Upgrade:websocket")
        .refused("method_not_allowed");
    lab.assert_nothing_left();

    for door in DOORS {
        gateway.curl(&format!("{door}a.test:PORT/pub/@s%2fp?a=%2F+b -H X-HTTP-Method-Override:POST")).ok();
        let seen = lab.origin.last();
        assert_eq!((&*seen.method, &*seen.target), ("GET", "/pub/@s%2fp?a=%2F+b"));
        assert_eq!(seen.header("x-http-method-override"), None);
        gateway
            .curl(&format!("{door}b.test:PORT/reply?content-type=application/dns-message"))
            .refused("doh_blocked");
    }
}

#[test]
fn each_request_of_a_connection_is_judged() {
    let lab = Lab::new();
    let gateway = lab.serve(&(lab.allow("a.test", "") + &lab.allow("c.test", "")));
    let statuses =
        |text: &str| text.split("HTTP/1.1 ").skip(1).map(|reply| &reply[..3]).collect::<Vec<_>>().join(" ");
    let plain = ["a.test:PORT/1", "b.test:PORT/2", "a.test:PORT/3"]
        .map(|url| format!("GET http://{url} HTTP/1.1\r\n\r\n"));
    assert_eq!(statuses(&gateway.raw(&plain.concat())), "200 403 200");

    let mut tls = gateway.tls("a.test");
    let inside = "GET /4 HTTP/1.1\r\nHost: a.test\r\n\r\nGET /5 HTTP/1.1\r\nHost: c.test\r\n\r\n\
                  GET https://c.test:PORT/6 HTTP/1.1\r\nHost: a.test\r\n\r\nCONNECT c.test:PORT HTTP/1.1\r\n\r\n";
    tls.write_all(lab.at(inside).as_bytes()).unwrap();
    assert_eq!(statuses(&read_all(&mut tls).0), "200 403 403 400");

    let after_refusal =
        gateway.raw("CONNECT b.test:PORT HTTP/1.1\r\n\r\nGET http://a.test:PORT/7 HTTP/1.1\r\n\r\n");
    assert_eq!(statuses(&after_refusal), "403");
    assert_eq!(lab.origin.targets(), ["/1", "/3", "/4"]);
}

#[test]
fn a_redirect_is_checked_again() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    for door in DOORS {
        let redirect =
            |to: &str| gateway.curl(&format!("-L {door}a.test:PORT/reply?status=302&location={to}"));
        assert_eq!(redirect("/next").ok().body, "ok");
        let reply = redirect("https://b.test:PORT/").refused("redirect_not_allowed");
        assert!(reply.body.contains("https://b.test") && reply.header("location").is_none());
        redirect("//a.test:9/").refused("redirect_not_allowed");
    }
    gateway
        .curl("https://a.test:PORT/reply?status=301&location=http://a.test:PORT/")
        .refused("redirect_not_allowed");
    lab.event(json!({"event": "done", "verdict": "deny", "reason": "redirect_not_allowed", "status": 403}));
    assert!(lab.names.asked().iter().all(|asked| asked.ends_with(" a.test")));
}

#[test]
fn a_non_public_address_needs_naming_in_every_mode() {
    let lab = Lab::new();
    let hosts = [("a.test", "inspect"), ("b.test", "tunnel"), ("c.test", "tcp"), ("127.0.0.1", "inspect")];
    let gateway = lab.serve(
        &hosts
            .map(|(host, mode)| lab.allow(host, &format!("mode = '{mode}'; addresses = ['127.0.0.9']")))
            .concat(),
    );
    for answer in ["127.0.0.1", "::1", "::ffff:127.0.0.1"] {
        for (host, _) in hosts {
            lab.names.set(host, answer);
            gateway.curl(&format!("https://{host}:PORT/")).refused("address_not_allowed");
        }
    }
    // Only the address that passed is dialled, and nothing listens there.
    lab.names.set("a.test", "127.0.0.1 127.0.0.9 ::1");
    gateway.curl("http://a.test:PORT/").is(502, "upstream_failed");
    lab.assert_nothing_left();
    lab.event(json!({"event": "done", "verdict": "deny", "reason": "address_not_allowed", "host": "c.test"}));
}

#[test]
fn a_pooled_connection_does_not_carry_a_request_past_the_guard() {
    let lab = Lab::new();
    let gateway = lab
        .serve(&(lab.allow("a.test", "") + &lab.allow("a.test", "paths = ['/public/**']; addresses = []")));
    gateway.curl("http://a.test:PORT/first").ok();
    gateway.curl("http://a.test:PORT/public/x").refused("address_not_allowed");
    assert_eq!(lab.origin.targets(), ["/first"]);
}

#[test]
fn the_gateway_never_dials_itself() {
    let lab = Lab::new();
    let gateway = Gateway::start(&lab, &format!("{} --admin-listen 127.0.0.1:0", lab.flags("")));
    let ports = [gateway.proxy, gateway.dns, gateway.admin].map(|address| address.port());
    gateway
        .reload(&["a.test", "127.0.0.1"].map(|host| lab.allow(host, &format!("ports = {ports:?}"))).concat());
    for port in ports {
        for host in ["a.test", "127.0.0.1", "[::ffff:127.0.0.1]"] {
            gateway
                .ask(&format!("GET http://{host}:{port}/metrics HTTP/1.1\r\n\r\n"))
                .refused("address_not_allowed");
        }
    }
}

#[test]
fn there_is_one_lookup_and_its_failure_is_an_error_not_a_refusal() {
    let lab = Lab::new();
    let gateway = lab.serve(&["a.test", "b.test", "c.test"].map(|host| lab.allow(host, "")).concat());
    gateway.curl("https://a.test:PORT/").ok();
    assert_eq!(lab.names.asked(), ["A a.test", "AAAA a.test"]);

    for (host, code) in [("b.test", ResponseCode::NXDomain), ("c.test", ResponseCode::ServFail)] {
        lab.names.fail(host, code);
        let reply = gateway.curl(&format!("https://{host}:PORT/")).is(502, "upstream_failed");
        assert!(reply.header("proxy-status").unwrap().contains("dns_error"));
        lab.event(json!({"event": "done", "verdict": "error", "reason": "upstream_failed", "host": host}));
    }
    assert_eq!(lab.origin.connections(), 1);
}

#[test]
fn ipv6_works_on_both_sides_and_a_dead_address_is_passed_over() {
    let lab = Lab::new();
    let entries = ["a.test", "b.test", "[::1]"].map(|host| lab.allow(host, "")).concat();
    let gateway = Gateway::start(&lab, &format!("{} --listen [::1]:0", lab.flags(&entries)));
    lab.names.set("a.test", "::1");
    lab.names.set("b.test", "127.0.0.8 127.0.0.9 127.0.0.1");
    for (host, logged, address) in
        [("a.test", "a.test", "::1"), ("[::1]", "::1", "::1"), ("b.test", "b.test", "127.0.0.1")]
    {
        gateway.curl(&format!("https://{host}:PORT/")).ok();
        lab.event(json!({"event": "done", "host": logged, "address": address, "client": "::1"}));
    }
}

#[test]
fn the_profile_follows_the_client_address() {
    let lab = Lab::new();
    lab.write("one.toml", lab.allow("a.test", ""));
    lab.write("two.toml", lab.allow("b.test", ""));
    lab.write(
        "egressd.toml",
        "[profiles.one]\nallowlists = ['one.toml']\nclients = ['127.0.1.0/24']\n\
                               [profiles.two]\nallowlists = ['two.toml']\nclients = ['127.0.1.2']",
    );
    let gateway = Gateway::start(&lab, &format!("--config egressd.toml {}", lab.upstream_flags()));
    gateway.curl("--interface 127.0.1.1 https://b.test:PORT/").refused("host_not_allowed");
    gateway.curl("--interface 127.0.1.2 https://a.test:PORT/").refused("host_not_allowed");
    gateway.curl("--interface 127.0.1.1 https://a.test:PORT/ -U agent:guess").is(407, "auth_required");

    // git answers the challenge on the same connection.
    let mut stranger = gateway.send(&"CONNECT a.test:PORT HTTP/1.1\r\n\r\n".repeat(2));
    for _ in 0..2 {
        let reply = Reply::parse(&read_until(&mut stranger, "}\n")).is(407, "auth_required");
        assert_eq!(reply.header("proxy-authenticate"), Some("basic realm=\"egressd\""));
    }
    lab.assert_nothing_left();
    gateway.curl("--interface 127.0.1.1 https://a.test:PORT/").ok();
    gateway.curl("--interface 127.0.1.2 https://b.test:PORT/").ok();
    lab.event(json!({"event": "request", "host": "b.test", "profile": "two", "agent": "127.0.1.2"}));
}

#[test]
fn a_silent_address_or_an_unanswered_aaaa_does_not_stop_a_request() {
    let lab = Lab::new();
    let gateway = lab.serve(&(lab.allow("a.test", "") + &lab.allow("b.test", "")));
    // With its queue full, a listener lets a connect hang.
    let silent = std::net::TcpListener::bind(("127.0.0.9", lab.origin.port)).unwrap();
    rustix::net::listen(&silent, 0).unwrap();
    let _queued = std::net::TcpStream::connect(silent.local_addr().unwrap()).unwrap();
    lab.names.set("a.test", "127.0.0.9 ::1");
    gateway.curl("http://a.test:PORT/").ok();
    lab.event(json!({"event": "done", "host": "a.test", "address": "::1"}));

    lab.names.ignore_aaaa();
    gateway.curl("http://b.test:PORT/").ok();
}
