//! New tokens, bodies that are signed, and what the operator's services answer.

use std::io::{Read, Write};
use std::time::Instant;

use super::http::post;
use super::{assert_edge, configured, padded};
use crate::faults::serve;
use crate::lab::{Lab, RawOrigin, Reply, read_until};

pub fn oauth2(lab: &Lab, port: u16) -> String {
    lab.write("secret", "made-up-secret");
    let client = "client_id = 'lab'\nclient_secret.file = 'secret'";
    format!("[credentials.api.source.oauth2]\ntoken_url = 'http://127.0.0.1:{port}/'\n{client}")
}

fn answering(template: &'static str, size: usize) -> RawOrigin {
    RawOrigin::start(move |stream| {
        let head = Reply::parse(&read_until(stream, "\r\n\r\n"));
        stream.read_exact(&mut vec![0; head.header("content-length").unwrap().parse().unwrap()]).unwrap();
        let answer = format!("HTTP/1.1 200 OK\r\n\r\n{}", padded(template, ' ', size));
        stream.write_all(answer.as_bytes()).is_ok().to_string()
    })
}

#[test]
fn a_familys_new_tokens() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let token = lab.cli("token issue --profile default --state-dir state").ok().out;
    let login = format!("Proxy-Authorization: Bearer {}\r\n", token.trim());
    let (request, began) = (post("http://egressd.internal/tokens", &login, "{}"), Instant::now());
    let (given, refusal) =
        (0..1000).map(|given| (given, gateway.ask(&request))).find(|(_, reply)| reply.status != 200).unwrap();
    refusal.is(429, "rate_limited");
    // One more is earned each half second.
    assert!((120..=120 + began.elapsed().as_millis() / 500).contains(&given), "{given}");
}

#[test]
fn a_body_that_is_signed_for_aws() {
    let lab = Lab::new();
    lab.write("keys", r#"{"Version": 1, "AccessKeyId": "AKIDMADEUP", "SecretAccessKey": "made-up-secret"}"#);
    let source =
        "[credentials.api.source.aws]\nregion = 'eu-west-1'\nservice = 'sqs'\ncommand = ['cat', 'keys']";
    let gateway = configured(&lab, "credential = 'api'; on_secret = 'log'", source);
    let send = |size: usize| {
        lab.write("body", vec![b','; size]);
        // It is no gzip, so no time goes on scanning it.
        gateway.curl("https://a.test:PORT/ --data-binary @body -H Content-Encoding:gzip")
    };
    send((32 << 20) + 1).refused("upload_too_large");
    lab.assert_nothing_left();
    send(32 << 20).ok();
    let seen = lab.origin.last();
    assert!(seen.header("authorization").unwrap().starts_with("AWS4-HMAC-SHA256"));
    assert_eq!(seen.body.unwrap().len(), 32 << 20);
}

#[test]
fn the_size_of_a_services_answer() {
    let is_served = |lab: &Lab, keys: &str, config: String| {
        let is_served = configured(lab, keys, &config).curl("https://a.test:PORT/ -d x").status == 200;
        assert_eq!(lab.origin.seen().len(), usize::from(is_served));
        is_served
    };
    assert_edge(1 << 20, |size| {
        let (lab, issuer) = (Lab::new(), answering(r#"{"access_token": "made-up-token"…}"#, size));
        is_served(&lab, "credential = 'api'", oauth2(&lab, issuer.port))
    });
    assert_edge(1 << 20, |size| {
        let reviewer = answering(r#"{"verdict": "allow"…}"#, size);
        is_served(&Lab::new(), "review = true", format!("reviewer = 'http://127.0.0.1:{}/'", reviewer.port))
    });
    assert_edge(16 << 20, |size| {
        let (lab, sink) = (Lab::new(), answering("{…}", size));
        lab.write(
            "egressd.toml",
            format!("[[sinks]]\nkind = 'webhook'\nurl = 'http://127.0.0.1:{}/'", sink.port),
        );
        lab.cli(&format!("sinks test --config egressd.toml {}", lab.upstream_flags())).code == 0
    });
}
