//! The paths that only volume takes: spliced tunnels, several chains, and answers too long for a datagram.

use std::io::{Read, Write};
use std::net::Shutdown;

use serde_json::json;

use crate::lab::{Gateway, Lab, Ran, RawOrigin, read_all};

/// No shift of it is equal to it.
fn bulk() -> String {
    (0..1_000_000).map(|number| format!("{number:07} ")).collect()
}

#[test]
fn bulk_passes_a_tunnel_whole_both_ways_and_every_byte_is_counted() {
    let origin = RawOrigin::start(|stream| {
        let (received, is_clean) = read_all(stream);
        stream.write_all(received.as_bytes()).unwrap();
        is_clean.to_string()
    });
    let (lab, bulk) = (Lab::new(), bulk());
    let gateway = lab.serve(&lab.allow("a.test", &format!("mode = 'tcp'; ports = [{}]", origin.port)));
    let mut tunnel = gateway.tunnel(&format!("a.test:{}", origin.port));
    tunnel.write_all(bulk.as_bytes()).and_then(|()| tunnel.shutdown(Shutdown::Write)).unwrap();
    assert!(read_all(&mut tunnel) == (bulk.clone(), true));
    drop(tunnel);
    lab.event(json!({"event": "done", "verdict": "allow", "bytes_out": bulk.len(), "bytes_in": bulk.len()}));
}

#[test]
fn caps_and_budgets_cut_bulk_before_a_byte_too_many() {
    const CAP: usize = 3 << 20;
    for (config, keys, reason) in
        [("", "max_upload = '3MiB'", "upload_too_large"), ("upload_budget = '3MiB'", "", "budget_spent")]
    {
        let (lab, origin) = (Lab::new(), RawOrigin::start(|stream| read_all(stream).0.len().to_string()));
        lab.write("egressd.toml", config);
        let flags =
            lab.flags(&lab.allow("a.test", &format!("mode = 'tcp'; ports = [{}]; {keys}", origin.port)));
        let gateway = Gateway::start(&lab, &format!("--config egressd.toml {flags}"));
        let _ = gateway.tunnel(&format!("a.test:{}", origin.port)).write_all(bulk().as_bytes());
        assert!((1..=CAP).contains(&origin.results(1)[0].parse().unwrap()));
        lab.event(json!({"event": "done", "reason": reason}));
    }
    let (lab, origin) =
        (Lab::new(), RawOrigin::start(|stream| stream.write_all(bulk().as_bytes()).is_ok().to_string()));
    let gateway = lab.serve(
        &lab.allow("a.test", &format!("mode = 'tcp'; ports = [{}]; max_response = '3MiB'", origin.port)),
    );
    let (mut tunnel, mut received) = (gateway.tunnel(&format!("a.test:{}", origin.port)), Vec::new());
    assert!(tunnel.read_to_end(&mut received).is_err() && received.len() <= CAP);
    lab.event(json!({"event": "done", "reason": "response_too_large"}));
}

#[test]
fn urgent_data_does_not_stall_bulk() {
    let (lab, origin, bulk) =
        (Lab::new(), RawOrigin::start(|stream| read_all(stream).0.len().to_string()), bulk());
    let gateway = lab.serve(&lab.allow("a.test", &format!("mode = 'tcp'; ports = [{}]", origin.port)));
    let mut tunnel = gateway.tunnel(&format!("a.test:{}", origin.port));
    tunnel.write_all(bulk.as_bytes()).unwrap();
    rustix::net::send(&tunnel, b"!", rustix::net::SendFlags::OOB).unwrap();
    tunnel.write_all(bulk.as_bytes()).and_then(|()| tunnel.shutdown(Shutdown::Write)).unwrap();
    assert_eq!(origin.results(1), [(2 * bulk.len()).to_string()]);
}

#[test]
fn a_gateway_with_many_threads_writes_several_chains_that_have_every_request_and_verify() {
    let lab = Lab::new();
    let flags = lab.flags(&lab.allow("a.test", ""));
    let gateway = Gateway::start_with(&lab, &flags, &[("TOKIO_WORKER_THREADS", "8")]);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                (0..25).for_each(|_| drop(gateway.ask("GET http://a.test:PORT/ HTTP/1.1\r\n\r\n").ok()))
            });
        }
    });
    gateway.stop();
    assert_eq!(["request", "done"].map(|event| lab.events(json!({"event": event})).len()), [200; 2]);
    assert_eq!(lab.events(json!({"event": "checkpoint", "kind": "seal"})).len(), 3);
    lab.cli("log verify --state-dir state").ok();
    let mut files: Vec<_> =
        std::fs::read_dir(lab.path("state/audit")).unwrap().map(|it| it.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|ending| ending == "jsonl"));
    files.sort();
    for file in &files[..2] {
        let whole = std::fs::read_to_string(file).unwrap();
        std::fs::write(file, whole.split_inclusive('\n').next().unwrap()).unwrap();
        let verified = lab.cli("log verify --state-dir state");
        assert!(verified.out.contains("cut short"), "{}{}", verified.out, verified.err);
        std::fs::write(file, whole).unwrap();
    }
}

#[test]
fn an_answer_that_is_too_long_for_a_datagram_is_had_over_tcp() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", "addresses = ['127.0.0.0/8']"));
    lab.names.set("a.test", &(1..=32).map(|last| format!("127.0.0.{last}")).collect::<Vec<_>>().join(" "));
    let dig = |flags: &str| {
        let words = format!("@{} -p {} a.test +noedns {flags}", gateway.dns.ip(), gateway.dns.port());
        Ran::of(lab.program("dig").args(words.split_whitespace())).ok().out
    };
    assert!(dig("+ignore").contains(" tc "));
    assert_eq!(dig("+short").lines().count(), 32);
}

#[test]
fn one_address_cannot_take_all_of_the_resolvers_connections() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    let mut held: Vec<_> = (0..33).map(|_| std::net::TcpStream::connect(gateway.dns).unwrap()).collect();
    let query = b"\0\x18id\x01\0\0\x01\0\0\0\0\0\0\x01a\x04test\0\0\x01\0\x01";
    let answered = held
        .iter_mut()
        .filter_map(|tcp| tcp.write_all(query).and_then(|()| tcp.read_exact(&mut [0; 4])).ok());
    assert_eq!(answered.count(), 32);
    let words = format!("@{} -p {} -b 127.0.0.2 +tcp +short a.test", gateway.dns.ip(), gateway.dns.port());
    assert_eq!(Ran::of(lab.program("dig").args(words.split_whitespace())).ok().out, "127.0.0.1\n");
}

#[test]
fn a_long_allowlist_has_the_same_errors_as_a_short_one() {
    let lab = Lab::new();
    for (head, tail) in [
        ("owner = 'x'\nfoo = “a”\n", ""),
        (
            "owner = 'x'\ndeny = [{host = 'b.test', reason = 'r'}]\n",
            "[[deny]]\nhost = 'c.test'\nreason = 'r'\n",
        ),
    ] {
        let [short, long] = [1, 2000].map(|count| {
            let entry = |number| format!("[[allow]]\nhost = 'h{number}.test'\nreason = 'r'\n");
            lab.write("allow.toml", format!("{head}{}{tail}", (0..count).map(entry).collect::<String>()));
            lab.cli("check --allowlist allow.toml").err.lines().count()
        });
        assert!(short > 0 && short == long, "{head}");
    }
}
