//! `[upstream]`: a company's own proxy between the gateway and the origins.

use std::fs;
use std::io::Write;

use hickory_resolver::proto::op::ResponseCode;
use serde_json::json;

use crate::lab::{Gateway, Lab, Ran, RawOrigin, Rig, Runtime, Server, eventually, read_all, read_until};

const CREDENTIAL: &str =
    "credential = 'corp'\n[credentials.corp]\nsource = { file = 'password' }\nbasic_user = 'me'";
/// me:hunter2
const LOGIN: &str = "bWU6aHVudGVyMg==";

fn configure(lab: &Lab, proxy: &str, keys: &str) {
    lab.write("password", "\u{feff}hunter2\r\n");
    lab.write("egressd.toml", lab.at(&format!("[upstream]\nproxy = 'http://{proxy}'\n{keys}\n{CREDENTIAL}")));
}

fn behind<'a>(lab: &'a Lab, proxy: &str, keys: &str, allowlist: &str) -> Gateway<'a> {
    configure(lab, proxy, keys);
    Gateway::start(lab, &format!("--config egressd.toml {}", lab.flags(allowlist)))
}

/// It is `b.test:PORT`, asks for a login, and alone knows where `c.test` is.
fn squid(lab: &Lab) -> Server<'_> {
    let hash = Ran::of(lab.program("openssl").args(["passwd", "-apr1", "hunter2"])).ok().out;
    let [users, hosts] = [("users", format!("me:{hash}")), ("hosts", "127.0.0.1 a.test c.test\n".into())]
        .map(|(name, text)| lab.write(name, text).display().to_string());
    let config = format!(
        "http_port {}:PORT\nhosts_file {hosts}\ndns_nameservers {}\nvisible_hostname corp\npinger_enable off
        auth_param basic program /usr/lib/squid/basic_ncsa_auth {users}\nacl staff proxy_auth REQUIRED
        acl banned urlpath_regex banned\nhttp_access deny banned\nhttp_access allow staff\ncache deny all
        logformat short %un %rm %ru\naccess_log stdio:{} short\ncache_log /dev/null\npid_filename none
        netdb_filename none\nshutdown_lifetime 0 seconds\n",
        Server::ADDRESS,
        Server::ADDRESS,
        lab.write("squid.log", "").display()
    );
    Ran::of(lab.program("chmod").args(["666", "squid.log"])).ok();
    lab.write("squid.conf", lab.at(&config));
    let name = format!("egressd{}", lab.origin.port);
    let mut command = lab.program("/usr/sbin/squid");
    Server::start_until(lab, command.args(["-N", "-d1", "-n", &name, "-f", "squid.conf"]), "Accepting HTTP")
}

#[track_caller]
fn await_in_squids_log(lab: &Lab, line: &str) {
    eventually(|| lab.read("squid.log").contains(&lab.at(line)));
}

#[test]
fn squid_is_asked_for_the_address_that_was_checked() {
    let lab = Lab::new();
    let _squid = squid(&lab);
    lab.names.set("h1.test", "::1");
    let allowlist = [("a.test", ""), ("c.test", "mode = 'tunnel'"), ("h1.test", "addresses = []")];
    let gateway =
        behind(&lab, "b.test:PORT", "", &allowlist.map(|(host, keys)| lab.allow(host, keys)).concat());

    gateway.curl("https://h1.test:PORT/").refused("address_not_allowed");
    lab.assert_nothing_left();
    for url in ["https://a.test:PORT/", "http://a.test:PORT/", "https://c.test:PORT/"] {
        gateway.curl(url).ok();
        assert_eq!(lab.origin.last().header("proxy-authorization"), None);
    }
    lab.event(
        json!({"event": "done", "host": "c.test", "address": "127.0.0.1", "via": lab.at("b.test:PORT")}),
    );
    await_in_squids_log(&lab, "me CONNECT 127.0.0.1:PORT");
    assert!(!lab.read("squid.log").contains(".test"));

    lab.write("password", "stale");
    let failed = gateway.curl("https://c.test:PORT/").is(502, "upstream_failed");
    assert!(
        failed.head.contains("answered 407") && failed.header("proxy-authenticate").is_none(),
        "{failed:#?}"
    );
    fs::remove_file(lab.path("password")).unwrap();
    assert!(gateway.curl("https://c.test:PORT/").is(502, "upstream_failed").head.contains("credential corp"));
}

#[test]
fn squid_is_asked_for_the_name_and_never_shows_the_agent_its_login() {
    let lab = Lab::new();
    let _squid = squid(&lab);
    lab.names.fail("c.test", ResponseCode::NXDomain);
    lab.names.set("a.test", "127.0.0.1 ::1");
    let allowlist = lab.allow("c.test", "") + &lab.allow("a.test", "addresses = ['127.0.0.1']");
    let gateway = behind(&lab, "b.test:PORT", "resolve = 'proxy'", &allowlist);

    // Squid might pick either address.
    gateway.curl("https://a.test:PORT/").refused("address_not_allowed");
    lab.assert_nothing_left();
    gateway.curl("https://c.test:PORT/").ok();
    gateway.curl("http://c.test:PORT/plain -d body").ok();
    let seen = lab.origin.last();
    assert_eq!((seen.header("proxy-authorization"), seen.body.as_deref()), (None, Some(&b"body"[..])));
    await_in_squids_log(&lab, "me POST http://c.test:PORT/plain");

    let page = gateway.curl("http://c.test:PORT/banned");
    assert_eq!((page.status, &*page.body, page.is_whole), (403, "", true));
    gateway.stop();
    await_in_squids_log(&lab, "me CONNECT c.test:PORT");
    let written = lab.cli("log show --json --state-dir state").out + &lab.read("serve.err");
    assert!(!written.contains("hunter2") && !written.contains(LOGIN));
}

#[test]
fn a_token_is_fetched_through_it_too() {
    let lab = Lab::new();
    let _squid = squid(&lab);
    lab.names.fail("c.test", ResponseCode::NXDomain);
    lab.write("site/token.json", r#"{"access_token": "minted"}"#);
    configure(&lab, "b.test:PORT", "");
    let source = "\n[credentials.api.source.oauth2]\ntoken_url = 'https://c.test:PORT/files/token.json'
        client_id = 'me'\nclient_secret.file = 'password'";
    lab.write("egressd.toml", lab.read("egressd.toml") + &lab.at(source));
    let flags = lab.flags(&lab.allow("a.test", "credential = 'api'"));
    Gateway::start(&lab, &format!("--config egressd.toml {flags}")).curl("https://a.test:PORT/").ok();
    assert_eq!(lab.origin.last().header("authorization"), Some("Bearer minted"));
    await_in_squids_log(&lab, "me CONNECT c.test:PORT");
}

#[test]
fn what_an_origin_says_first_is_not_lost_with_the_proxys_answer() {
    let lab = Lab::new();
    let proxy = RawOrigin::start(|stream| {
        let head = read_until(stream, "\r\n\r\n");
        let padding = "x".repeat(600);
        let answer = match head.contains("127.0.0.1") {
            true => "HTTP/1.1 503 Unavailable\r\n\r\n".into(),
            false => format!("HTTP/1.0 200 OK\r\nVia: {padding}\r\n\r\nSSH-2.0\r\n\r\n"),
        };
        stream.write_all(answer.as_bytes()).unwrap();
        head
    });
    lab.names.set("a.test", "127.0.0.1 ::1");
    let gateway =
        behind(&lab, &format!("127.0.0.1:{}", proxy.port), "", &lab.allow("a.test", "mode = 'tcp'"));
    assert_eq!(read_all(&mut gateway.tunnel("a.test:PORT")).0, "SSH-2.0\r\n\r\n");
    let second = format!(
        "CONNECT [::1]:PORT HTTP/1.1\r\nHost: [::1]:PORT\r\nProxy-Authorization: Basic {LOGIN}\r\n\r\n"
    );
    assert!(proxy.results(2).contains(&lab.at(&second)));
}

#[test]
fn only_the_exceptions_are_dialled_directly_even_if_the_proxy_is_down() {
    let lab = Lab::new();
    lab.names.set("c.test", "::1");
    let hosts = ["a.test", "www.a.test", "nota.test", "b.test", "c.test"].map(|host| lab.allow(host, ""));
    let gateway = behind(&lab, "127.0.0.1:1", "no_proxy = ['.A.test, b.test:1', '::1/128']", &hosts.concat());
    for host in ["nota.test", "b.test"] {
        let failed = gateway.curl(&format!("http://{host}:PORT/")).is(502, "upstream_failed");
        assert!(failed.body.contains("the upstream proxy 127.0.0.1:1"), "{failed:#?}");
    }
    lab.assert_nothing_left();
    for host in ["a.test", "www.a.test", "c.test"] {
        gateway.curl(&format!("http://{host}:PORT/")).ok();
    }
}

#[test]
fn a_gateway_is_not_its_own_upstream_proxy() {
    let lab = Lab::new();
    configure(&lab, "127.0.0.103:PORT", "");
    let flags =
        format!("--config egressd.toml --listen 127.0.0.103:PORT {}", lab.flags(&lab.allow("a.test", "")));
    let failed = Gateway::start(&lab, &flags).curl("http://a.test:PORT/").is(502, "upstream_failed");
    assert!(failed.body.contains("it is this gateway"), "{failed:#?}");
}

#[test]
fn a_run_goes_through_it_and_cannot_read_the_password() {
    let rig = Rig::new(Runtime::Bwrap);
    let _squid = squid(&rig);
    configure(&rig, "b.test:PORT", "");
    rig.write("allow.toml", rig.allow("a.test", ""));
    let ran =
        rig.run("--config egressd.toml --workspace .", "curl -sf https://a.test:PORT/; cat password || true");
    assert_eq!(ran.ok().out, "ok");
    await_in_squids_log(&rig, "me CONNECT 127.0.0.1:PORT");
}

#[test]
fn a_mistake_in_the_section_is_named_and_a_check_reads_no_secret() {
    let lab = Lab::new();
    let check = |text: &str| {
        lab.write("egressd.toml", text);
        lab.cli("check --config egressd.toml")
    };
    assert_eq!(
        check(&format!("[upstream]\nproxy = 'CORP.test:8080'\nresolve = 'Proxy'\n{CREDENTIAL}")).ok().err,
        ""
    );
    for (keys, words) in [
        ("proxy = 'http://me:hunter2@corp.test'", "name a `credential`"),
        ("proxy = 'https://corp.test'", "must be an http:// URL"),
        ("resolve = 'local'", "proxy: is required"),
        ("proxy = 'c.test'\ncredential = 'x'", "there is no [credentials.x]"),
        ("proxy = 'c.test'\nno_proxy = ['*']", "the only wildcard"),
        ("proxy = 'c.test'\n[credentials.x]\nformat = 'Bearer {}'", "source: must have one of"),
        (
            "proxy = 'c.test'\n[credentials.x]\nsource = { env = 'A' }\nformat = 'hunter2'",
            "must have {} once",
        ),
    ] {
        assert!(!check(&format!("[upstream]\n{keys}")).fails(1, words).err.contains("hunter2"));
    }
}
