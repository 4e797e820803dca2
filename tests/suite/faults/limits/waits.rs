//! More waits that must last as long as their limit, and then end: for silent bodies, and for other programs.

use std::io::{ErrorKind, Read, Write};
use std::thread::scope;
use std::time::Duration;

use super::credentials::oauth2;
use super::{assert_lasts, configured};
use crate::faults::agent::{Agent, query, reply};
use crate::faults::{Stalled, serve};
use crate::lab::{Lab, PATIENCE, Ran, RawOrigin, eventually};

/// Runs egressd where this program never ends.
fn with_stalled(program: &str, words: &str) -> Ran {
    let lab = Lab::new();
    // By another process: a file that this one is writing is busy for whatever it forks meanwhile.
    lab.write("script", "#!/bin/sh\nexec /bin/sleep 100");
    Ran::of(lab.program("install").args(["-D", "script", &format!("bin/{program}")])).ok();
    Ran::of(lab.egressd(words).env("PATH", format!("{}:/usr/bin:/bin", lab.path("bin").display())))
}

fn sink(port: u16) -> String {
    format!("[[sinks]]\nkind = 'webhook'\nurl = 'http://127.0.0.1:{port}/'")
}

#[test]
fn silence_before_a_body_streams() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let chunked = "Transfer-Encoding: chunked";
    let grpc = format!("Content-Type: application/grpc\r\n{chunked}");
    for (limit, headers) in [(2000, "Content-Length: 2"), (250, chunked), (10, &grpc)] {
        let before = lab.origin.connections();
        assert_lasts(limit, || {
            let _open = gateway.send(&format!("POST http://a.test:PORT/ HTTP/1.1\r\n{headers}\r\n\r\n"));
            eventually(|| lab.origin.connections() > before);
        });
    }
}

#[test]
fn lookups_that_it_goes_on_without() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    lab.names.ignore_aaaa();
    assert_lasts(500, || drop(gateway.ask("GET http://a.test:PORT/ HTTP/1.1\r\n\r\n").ok()));

    let (lab, parent) = (Lab::new(), RawOrigin::replying("HTTP/1.1 200 OK\r\n\r\n"));
    let config = format!("[upstream]\nproxy = 'http://127.0.0.1:{}'\nresolve = 'proxy'", parent.port);
    let gateway = configured(&lab, "mode = 'tcp'", &config);
    lab.names.delay("a.test", Duration::MAX);
    assert_lasts(1000, || drop(gateway.tunnel("a.test:PORT")));
}

#[test]
fn sinks_at_a_stop() {
    let (lab, service) = (Lab::new(), Stalled::start());
    let gateway = configured(&lab, "", &sink(service.port));
    gateway.curl("http://a.test:PORT/").ok();
    assert_lasts(3000, || gateway.stop());
}

#[test]
#[ignore = "it waits for a minute; tests/faults runs it"]
fn those_of_up_to_a_minute() {
    let service = Stalled::start();
    let a_handshake = || {
        let lab = Lab::new();
        let gateway = serve(&lab, "");
        let mut tls = Agent::well_behaved(&lab, &gateway).tls("a.test", "h2").unwrap();
        tls.sock.set_read_timeout(Some(Duration::from_secs(30) + PATIENCE)).unwrap();
        assert_lasts(30_000, || {
            tls.conn.write_tls(&mut tls.sock).unwrap();
            assert!(tls.sock.read_to_end(&mut Vec::new()).unwrap() > 0);
        });
        lab.assert_nothing_left();
    };
    let until_told = |lab: &Lab, keys: &str, config: &str, (limit, request, words): (u64, &str, &str)| {
        let gateway = configured(lab, keys, config);
        let mut tls = gateway.tls("a.test");
        tls.sock.set_read_timeout(Some(Duration::from_millis(limit) + PATIENCE)).unwrap();
        assert_lasts(limit, || {
            tls.write_all(lab.at(request).as_bytes()).unwrap();
            let reply = reply(&mut tls).unwrap();
            assert!(reply.status >= 400 && reply.body.contains(words), "{reply:?}");
        });
        assert!(lab.origin.seen().is_empty());
    };
    let a_tool_message = || {
        let request = "POST /mcp HTTP/1.1\r\nHost: a.test:PORT\r\nContent-Length: 2\r\n\r\n{";
        until_told(&Lab::new(), "mcp = 'demo'", "", (60_000, request, "stalled"));
    };
    let an_issuer = || {
        let (lab, request) = (Lab::new(), "GET / HTTP/1.1\r\nHost: a.test:PORT\r\n\r\n");
        until_told(
            &lab,
            "credential = 'api'",
            &oauth2(&lab, service.port),
            (20_000, request, "in 20 seconds"),
        );
    };
    let a_sink = || {
        let lab = Lab::new();
        lab.write("egressd.toml", sink(service.port));
        let test = format!("sinks test --config egressd.toml {}", lab.upstream_flags());
        assert_lasts(20_000, || drop(lab.cli(&test).fails(1, "in 20 seconds")));
    };
    let a_package_manager = || {
        assert_lasts(20_000, || drop(with_stalled("npm", "check --preset npm").fails(1, "over 20 seconds")));
    };
    let a_sandbox = || {
        assert_lasts(60_000, || {
            drop(with_stalled("bwrap", "run --state-dir state -- true").fails(125, "in 60 seconds"))
        });
    };
    let a_dns_answer = || {
        let lab = Lab::new();
        let gateway = serve(&lab, "");
        let mut stream = Agent::well_behaved(&lab, &gateway).connect(gateway.dns).unwrap();
        let query = query(&format!("{0}.{0}.{0}.test", "n".repeat(63)));
        let framed = [&(query.len() as u16).to_be_bytes()[..], &query].concat();
        // No answer is read, so the buffers fill up.
        assert_lasts(5000, || {
            let error = std::iter::repeat(()).find_map(|()| stream.write_all(&framed).err()).unwrap();
            assert_ne!(error.kind(), ErrorKind::WouldBlock);
        });
    };
    let waits: [&(dyn Fn() + Sync); _] =
        [&a_handshake, &a_tool_message, &an_issuer, &a_sink, &a_package_manager, &a_sandbox, &a_dns_answer];
    scope(|threads| waits.into_iter().for_each(|wait| drop(threads.spawn(wait))));
}
