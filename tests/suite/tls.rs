//! The CA, its leaves, and the verification of origins.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::lab::{Gateway, Lab, Origin, Ran, read_until};

fn shell(lab: &Lab, script: &str) -> Ran {
    Ran::of(lab.program("sh").args(["-ec", script]))
}

/// Has openssl check the chain that the gateway presents, with the strictness of Python 3.13.
fn assert_strictly_valid(lab: &Lab, gateway: &Gateway, host: &str, options: &str) {
    let connect = lab.at(&format!("-proxy {} -connect {host}:PORT -servername {host}", gateway.proxy));
    let check = format!("-verify_return_error -x509_strict -purpose sslserver -verify_hostname {host}");
    let ran = shell(lab, &format!("openssl s_client {connect} {check} {options}")).ok();
    assert!(ran.out.contains("Verification: OK"), "{ran:#?}");
}

#[test]
fn the_ca_is_made_once_with_a_private_key_and_its_leaves_are_strictly_valid() {
    let lab = Lab::new();
    let made = lab.cli("ca init --state-dir state --json").ok().rows().remove(0);
    let mode = |name| lab.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("state"), mode(made["key"].as_str().unwrap())], [0o700, 0o600]);

    let gateway = lab.serve(&(lab.allow("a.test", "") + &lab.allow(Origin::LONG_NAME, "")));
    let printed = lab.cli("ca print --state-dir state").ok().out;
    assert!(made["pem"] == printed && !printed.contains("PRIVATE") && mode("state/keys/audit.key") == 0o600);
    lab.write("ca.pem", printed);
    for host in ["a.test", Origin::LONG_NAME] {
        assert_strictly_valid(&lab, &gateway, host, "-CAfile ca.pem -attime $(($(date +%s) - 300))");
        gateway.curl(&format!("https://{host}:PORT/ --cacert ca.pem")).ok();
    }
    let leaf = || {
        let mut tls = gateway.tls("a.test");
        tls.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        read_until(&mut tls, "ok");
        tls.conn.peer_certificates().unwrap().to_vec()
    };
    assert_eq!(leaf(), leaf());
}

#[test]
fn the_instructions_for_a_ca_of_ones_own_work() {
    let lab = Lab::new();
    let manual = include_str!("../../certs/README.md");
    let block =
        |kind: &str| manual.split(&format!("```{kind}\n")).nth(1).unwrap().split("```").next().unwrap();
    shell(&lab, &format!("mkdir certs\n{}", block("sh"))).ok();
    lab.write("egressd.toml", block("toml"));
    let gateway =
        Gateway::start(&lab, &format!("--config egressd.toml {}", lab.flags(&lab.allow("a.test", ""))));
    assert_strictly_valid(&lab, &gateway, "a.test", "-CAfile certs/ca.pem");
    assert!(!lab.path("state/keys/ca.key").exists());
}

#[test]
fn an_intermediate_ca_works_and_an_unfit_one_is_refused_with_the_cause() {
    let lab = Lab::new();
    let script = "new() { name=$1; shift; openssl req -x509 -nodes -newkey rsa:2048 -subj /O=Org/CN=$name -keyout $name.key -out $name.pem \"$@\"; }
        new root -addext keyUsage=critical,keyCertSign
        new middle -CA root.pem -CAkey root.key -addext keyUsage=critical,keyCertSign
        new twice -subj /DC=com/DC=corp/CN=twice
        new leaf -addext basicConstraints=CA:FALSE
        openssl rsa -in middle.key -traditional -out pkcs1.key";
    shell(&lab, script).ok();
    let configure =
        |cert: &str, key: &str| lab.write("egressd.toml", format!("[tls]\ncert = '{cert}'\nkey = '{key}'"));
    for (cert, key, cause) in [
        ("middle.pem", "root.key", "does not belong to the key"),
        ("twice.pem", "twice.key", "repeats a part"),
        ("leaf.pem", "leaf.key", "not a CA certificate"),
        ("middle.pem", "middle.pem", "no unencrypted"),
        ("middle.key", "middle.key", "no certificate"),
    ] {
        configure(cert, key);
        lab.cli("ca init --config egressd.toml").fails(1, cause);
    }
    configure("middle.pem", "pkcs1.key");
    let gateway =
        Gateway::start(&lab, &format!("--config egressd.toml {}", lab.flags(&lab.allow("a.test", ""))));
    assert_strictly_valid(&lab, &gateway, "a.test", "-CAfile root.pem");
}

#[test]
fn an_origin_is_always_verified() {
    let (lab, other) = (Lab::new(), Lab::new());
    let entries = lab.allow("wrong-name.test", "") + &other.allow("a.test", "");
    let gateway = lab.serve(&entries);
    for (url, cause) in
        [(lab.at("wrong-name.test:PORT"), "not valid for name"), (other.at("a.test:PORT"), "not trusted")]
    {
        let reply = gateway.curl(&format!("https://{url}/")).is(502, "upstream_failed");
        assert!(reply.body.contains(cause) && reply.head.contains("tls_certificate_error"), "{reply:?}");
    }
    assert!(lab.origin.seen().is_empty() && other.origin.seen().is_empty());
}

#[test]
fn a_client_that_rejects_our_certificate_is_logged_with_the_fix() {
    let lab = Lab::new();
    let gateway = lab.serve(&["a.test", "b.test", "c.test"].map(|host| lab.allow(host, "")).concat());
    for (host, version) in [("a.test", "1.2"), ("b.test", "1.3")] {
        assert!(
            !gateway
                .curl(&format!("https://{host}:PORT/ --cacert origin-ca.pem --tls-max {version}"))
                .is_whole
        );
        let done = lab.event(json!({"host": host, "verdict": "error", "reason": "certificate_rejected"}));
        assert!(done["detail"].as_str().unwrap().contains("egressd ca print"));
    }
    // Where git uses GnuTLS, it finishes the handshake first.
    let git = format!("git -c http.proxy={} ls-remote https://c.test:PORT/", gateway.proxy);
    assert_ne!(shell(&lab, &lab.at(&git)).code, 0);
    lab.event(json!({"host": "c.test", "reason": "certificate_rejected"}));
    assert!(lab.read("serve.err").contains("egressd env"));
    lab.assert_nothing_left();
}

#[test]
fn a_rustls_client_is_logged_when_it_rejects_our_certificate_and_not_when_it_drops_a_connection() {
    let lab = Lab::new();
    let gateway = lab.serve(&["a.test", "b.test"].map(|host| lab.allow(host, "")).concat());
    let mut unused = gateway.tls("a.test");
    unused.conn.complete_io(&mut unused.sock).unwrap();
    drop(unused);
    let mut abandoned = gateway.tls("a.test");
    abandoned.conn.write_tls(&mut abandoned.sock).unwrap();
    drop(abandoned);

    lab.write("state/bundle.pem", lab.read("origin-ca.pem"));
    let mut distrustful = gateway.tls("b.test");
    distrustful.conn.complete_io(&mut distrustful.sock).unwrap_err();
    lab.event(json!({"host": "b.test", "reason": "certificate_rejected"}));
    crate::lab::eventually(|| lab.events(json!({"event": "done", "host": "a.test"})).len() == 2);
    assert_eq!(lab.events(json!({"reason": "certificate_rejected"})).len(), 1);
}

#[test]
fn node_is_logged_when_it_rejects_our_certificate_and_not_when_it_drops_a_spare_connection() {
    let rig = crate::lab::Rig::new(crate::lab::Runtime::Bwrap);
    rig.write("allow.toml", rig.allow("a.test", ""));
    let script = r#"node -e '
        const open = () => new Promise(done => {
            const socket = require("tls").connect(PORT, "a.test", {servername: "a.test"}, () => done(socket));
        });
        Promise.all([open(), open()]).then(([spare, used]) => {
            spare.destroy();
            used.resume().write("GET / HTTP/1.1\r\nHost: a.test:PORT\r\nConnection: close\r\n\r\n");
        })'"#;
    assert_eq!(rig.run("", script).ok().err, "");
    assert_eq!(rig.origin.seen().len(), 1);
    let distrustful = format!("env -i PATH=$PATH {script} 2>/dev/null || sleep 0.3");
    assert!(rig.run("", &format!("{script}; {distrustful}")).err.contains("certificate_rejected"));
}
