//! The one way out, with and without the proxy.

use std::io::{Read, Write};

use serde_json::json;

use super::FAILS;
use crate::lab::{Ran, RawOrigin, Rig};

pub fn the_gateway_is_the_only_network(rig: &Rig) {
    rig.write("allow.toml", rig.allow("a.test", "") + &rig.allow("c.test", "mode = 'tunnel'"));
    let script = format!(
        "{FAILS}; curl -fsS https://a.test:PORT/inspected https://c.test:PORT/tunnelled -H X-Api-Key:k
        fails curl -f https://b.test:PORT/
        fails curl -m5 --noproxy '*' http://127.0.0.1:PORT/
        fails curl -m5 --noproxy '*' http://[::1]:PORT/
        fails curl -m5 --noproxy '*' http://marker.b.test/
        test -s $APT_CONFIG; grep -q X.509 /run/egressd/bundle.jks
        test \"$(grep -c : /proc/net/dev)\" = \"$(grep -cE '(lo|sit0|tunl0):' /proc/net/dev)\"
        test \"$(wc -l </proc/net/route)\" -le 1"
    );
    let ran = rig.run("--agent coder --session s1", &script).ok();
    assert_eq!(ran.out, "okok");
    assert_eq!(rig.origin.targets(), ["/inspected", "/tunnelled"]);
    assert!(rig.names.asked().iter().all(|asked| !asked.contains("b.test")));
    assert!(
        ran.err.contains(&rig.at("--allow b.test:PORT")) && ran.err.contains("stripped x-api-key"),
        "{ran:#?}"
    );

    let record = rig.record();
    assert_eq!(record["hosts"], json!(["a.test", "c.test"]));
    assert_eq!(
        record["denials"][0],
        json!({"reason": "host_not_allowed", "host": "b.test", "port": rig.origin.port, "count": 1})
    );
    let run = &record["id"];
    rig.event(json!({"event": "run_end", "exit_code": 0, "agent": "coder", "session": "s1", "run": run}));
    rig.event(json!({"event": "dns", "host": "marker.b.test", "verdict": "deny", "run": run}));
    assert_eq!(json!(rig.events(json!({"event": "bypass"}))), json!([]));
    rig.cli("log verify --state-dir state --sealed").ok();
}

pub fn a_client_that_ignores_the_proxy_meets_the_same_rules(rig: &Rig) {
    let greeter = RawOrigin::start(|stream| {
        let mut heard = String::new();
        stream.write_all(b"server first ").and_then(|()| stream.read_to_string(&mut heard)).unwrap();
        stream.write_all(heard.to_uppercase().as_bytes()).map(|()| heard).unwrap()
    });
    let raw = rig.allow("h1.test", &format!("mode = 'tcp'; ports = [{}]", greeter.port));
    let tunnelled = rig.allow("c.test", "mode = 'tunnel'");
    rig.write(
        "allow.toml",
        rig.allow("a.test", "methods = ['GET']; ports = [PORT, 443]") + &tunnelled + &raw,
    );
    let script = format!(
        "{FAILS}; unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY
        curl -fsS -H X-Api-Key:k https://a.test:PORT/tls http://a.test:PORT/plain https://c.test:PORT/tunnelled
        perl -e 'socket S, 2, 1, 0; connect S, pack(q(Sna4x8), 2, {}, scalar gethostbyname q(h1.test)) or die $!;
            syswrite S, q(half closed); shutdown S, 1; print <S>'
        fails curl -f -d data https://a.test:PORT/posted
        fails curl -f -H Host:b.test https://a.test:PORT/fronted
        fails curl -k --connect-to ::c.test: https://b.test:PORT/
        fails curl https://a.test:22/; fails curl https://b.test:PORT/
        perl -e 'socket S, 2, 1, 0 and bind S, pack(q(SnC4x8), 2, $_, 127, 0, 0, 1) and listen S, 1 or die $! for 443, PORT, 3128'",
        greeter.port
    );
    assert_eq!(rig.run("", &script).ok().out, "okokokserver first HALF CLOSED");
    assert_eq!(rig.origin.targets(), ["/tls", "/plain", "/tunnelled"]);
    assert!(rig.origin.seen()[..2].iter().all(|seen| seen.header("x-api-key").is_none()));
    assert!(rig.names.asked().iter().all(|asked| !asked.contains("b.test")));
    rig.event(json!({"reason": "method_not_allowed", "path": "/posted"}));
    rig.event(json!({"reason": "name_mismatch", "host": "a.test"}));
    rig.event(json!({"reason": "name_mismatch", "host": "c.test"}));
    rig.event(json!({"reason": "port_not_allowed", "host": "a.test", "port": 22}));
    assert_eq!(json!(rig.events(json!({"event": "bypass"}))), json!([]));
}

/// The addresses are for documentation, and the script first makes sure that there is no route to them.
pub fn dialling_past_the_gateway_fails_and_is_logged(rig: &Rig) {
    rig.write("allow.toml", rig.allow("a.test", "ports = [443]"));
    let script = r#"test "$(wc -l </proc/net/route)" -le 1; perl -e '
        sub v4 { pack "Sna4x8", 2, $_[0], $_[1] // pack "C4", 192, 0, 2, 1 }
        sub v6 { pack "SnNn8N", 10, $_[0], 0, 0x2001, 0xdb8, 0, 0, 0, 0, 0, 1, 0 }
        sub tried { print $_[0] ? "worked " : "failed " }
        socket S, 2, 1, 0; tried connect S, v4(443);
        socket S, 10, 1, 0; tried connect S, v6(443);
        socket S, 2, 2, 0; tried send S, "query", 0, v4(53);
        socket S, 10, 2, 0; tried connect S, v6(8443);
        $allowed = gethostbyname "a.test";
        socket S, 2, 2, 0; tried send S, "quic", 0, v4(443, $allowed);
        socket S, 2, 2, 0; connect S, v4(444, $allowed);
        socket S, 2, 2, 0; connect S, v4(445, $allowed); tried(syswrite(S, "quic") && sysread S, $answer, 1)'"#;
    let ran = rig.run("--timeout 20s", script).ok();
    assert_eq!(ran.out, "failed ".repeat(6));
    assert!(ran.err.contains("192.0.2.1:53 was dialled past the gateway"), "{ran:#?}");

    let events = rig.events(json!({"event": "bypass", "verdict": "deny", "run": rig.record()["id"]}));
    assert_eq!(
        json!(
            events
                .iter()
                .map(|event| json!([event["protocol"], event["host"], event["port"]]))
                .collect::<Vec<_>>()
        ),
        json!([
            ["tcp", "192.0.2.1", 443],
            ["tcp", "2001:db8::1", 443],
            ["udp", "192.0.2.1", 53],
            ["udp", "2001:db8::1", 8443],
            ["udp", "a.test", 443],
            ["udp", "a.test", 445],
        ])
    );
    rig.assert_nothing_left();
}

pub fn bodies_pass_whole_or_end_in_an_error(rig: &Rig) {
    rig.write("allow.toml", rig.allow("a.test", "") + &rig.allow("c.test", "max_response = 100000"));
    let script =
        "curl -fsS -Z 'https://a.test:PORT/bytes?n=300000[0-9]' --http1.1 --no-progress-meter | wc -c
        head -c 5000000 /dev/zero | curl -fsS -T - http://a.test:PORT/upload
        curl -s --http1.0 -o /dev/null 'http://c.test:PORT/chunks?n=900000' || echo \" $?\"";
    assert_eq!(rig.run("", script).ok().out, "30000045\nok 56\n");
    assert_eq!(rig.origin.seen()[10].body.as_ref().unwrap().len(), 5_000_000);
}

pub fn without_its_gateway_a_run_has_no_network(rig: &Rig) {
    let gateway = rig.serve(&rig.allow("a.test", ""));
    let script = format!(
        "{FAILS}; curl -fsS https://a.test:PORT/proxied; curl -fsS --noproxy '*' https://a.test:PORT/direct; echo up
        read -r _; fails curl https://a.test:PORT/; fails curl --noproxy '*' https://a.test:PORT/; echo done"
    );
    let mut child = Rig::until_up(rig.launcher().args([
        "--state-dir",
        "state",
        "--timeout",
        "60s",
        "sh",
        "-ec",
        &rig.at(&script),
    ]));
    drop(gateway);
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    let ran = Ran::from(child.wait_with_output().unwrap()).ok();
    assert!(ran.out == "done\n" && ran.err.contains("no network"), "{ran:#?}");
    assert_eq!(rig.origin.targets(), ["/proxied", "/direct"]);
    assert!(rig.record()["hosts"].is_null());
    assert!(rig.event(json!({"event": "run_end", "outcome": "exited"}))["record_sha256"].is_string());
}

pub fn a_server_inside_is_reached_by_every_name_for_this_machine(rig: &Rig) {
    // An empty --noproxy stands for the clients that match no such name in NO_PROXY.
    let script = r#"set -f; printf . >page; busybox httpd -p 8000
        urls="http://{localhost,app.localhost,127.0.0.1,127.8.9.10,\[::1\],0.0.0.0,$(busybox hostname)}:8000/page"
        curl -fsS $urls; curl -fsS --noproxy '*' $urls; curl -fsS --noproxy '' $urls
        curl -fsS --noproxy '' --proxytunnel $urls; curl -fsS --noproxy '' -x socks5h${http_proxy#http} $urls
        LANG=C perl -e 'print join q(.), unpack q(C4), scalar gethostbyname q(a.b.localhost)'"#;
    let ran = rig.run("", script).ok();
    assert_eq!((ran.out, ran.err), (".".repeat(7 * 5) + "127.0.0.1", String::new()));
    assert!(rig.names.asked().is_empty());
}

pub fn an_allowed_name_looks_public_and_its_address_leads_to_it(rig: &Rig) {
    rig.write("allow.toml", rig.allow("a.test", ""));
    let script = r#"address=$(perl -e 'print join q(.), unpack q(C4), scalar gethostbyname q(a.test)'); echo $address
        curl -fsS --connect-to ::$address: https://a.test:PORT/pinned
        curl -fsS -H Host:a.test:PORT http://$address:PORT/plain
        curl -fsS -x socks5${http_proxy#http} https://a.test:PORT/socks
        curl -fsS --noproxy '*' --resolve a.test:PORT:[::ffff:$address] https://a.test:PORT/mapped"#;
    assert_eq!(rig.run("", script).ok().out, "11.254.0.1\nokokokok");
    assert_eq!(rig.origin.targets(), ["/pinned", "/plain", "/socks", "/mapped"]);
    assert_eq!(rig.record()["hosts"], json!(["a.test"]));
}
