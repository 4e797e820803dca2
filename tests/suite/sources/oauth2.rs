//! `oauth2`, and with it the client for the operator's endpoints.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use url::form_urlencoded;

use super::{Asked, assert_fails, configure, injected, provider, serve};
use crate::lab::{Gateway, Lab, RawOrigin};

/// Both have what RFC 6749 wants encoded.
const CLIENT: &str = "agent:7";
const SECRET: &str = "Zq8+Lw2%Nv7&Rt4=x";

fn keys(lab: &Lab, token_url: &str, more: &str) -> String {
    lab.write("client.secret", format!("\u{feff}{SECRET}\r\n"));
    let client = format!("client_id = '{CLIENT}'\nclient_secret = {{ file = 'client.secret' }}");
    format!("[credentials.api.source.oauth2]\ntoken_url = '{token_url}'\n{client}\n{more}")
}

fn serve_with<'a>(lab: &'a Lab, provider: &RawOrigin, more: &str) -> Gateway<'a> {
    serve(lab, &keys(lab, &format!("http://localhost:{}/token?tenant=1", provider.port), more))
}

fn fields(form: &str) -> HashMap<String, String> {
    form_urlencoded::parse(form.as_bytes()).into_owned().collect()
}

/// Its token tells how the client logged in, and what else it asked for.
fn strict(asked: &Asked) -> (&'static str, Value) {
    let mut form = fields(&asked.body);
    let (way, mut login) = match asked.header("authorization").strip_prefix("Basic ") {
        Some(login) => {
            let login = String::from_utf8(BASE64_STANDARD.decode(login).unwrap()).unwrap();
            ("basic", fields(&format!("client_id={}", login.replacen(':', "&client_secret=", 1))))
        }
        None => ("post", form.extract_if(|name, _| name.starts_with("client_")).collect()),
    };
    if [login.remove("client_id"), login.remove("client_secret")]
        != [CLIENT, SECRET].map(|it| Some(it.into()))
    {
        return ("401 Unauthorized", json!({"error": "invalid_client"}));
    } else if asked.header("content-type") != "application/x-www-form-urlencoded"
        || form.remove("grant_type").as_deref() != Some("client_credentials")
    {
        return ("400 Bad Request", json!({"error": "invalid_request"}));
    }
    (
        "200 OK",
        json!({"access_token": format!("{way} {}", json!(form)), "token_type": "bearer", "expires_in": "3599"}),
    )
}

#[test]
fn a_client_logs_in_either_way_and_keeps_its_token() {
    for (more, token) in [
        (
            "scopes = ['a.read', 'b']\naudience = 'https://x/'",
            r#"basic {"audience":"https://x/","scope":"a.read b"}"#,
        ),
        ("client_auth = 'post'\nresource = 'urn:x'", r#"post {"resource":"urn:x"}"#),
    ] {
        let (lab, provider) = (Lab::new(), provider(strict));
        let gateway = serve_with(&lab, &provider, more);
        for _ in 0..2 {
            assert_eq!(injected(&lab, &gateway), format!("Bearer {token}"));
        }
        assert_eq!(provider.results(1), ["POST /token?tenant=1"]);
    }
}

#[test]
fn a_token_that_the_origin_rejects_is_renewed_once() {
    let minted = AtomicU32::new(0);
    let provider = provider(move |_| {
        let number = minted.fetch_add(1, Ordering::SeqCst) + 1;
        ("200 OK", json!({"access_token": format!("token-{number}"), "expires_in": 3600}))
    });
    let lab = Lab::new();
    let gateway = serve_with(&lab, &provider, "");
    for (status, next) in [(403, "Bearer token-1"), (401, "Bearer token-2"), (401, "Bearer token-2")] {
        assert_eq!(gateway.curl(&format!("https://a.test:PORT/reply?status={status}")).status, status);
        assert_eq!(injected(&lab, &gateway), next);
    }
}

#[test]
fn a_refusal_is_passed_on_without_the_secret_that_it_quotes() {
    let provider = provider(|asked| {
        let login = asked.header("authorization");
        let quotes = [SECRET, &SECRET[3..12], login, &hex::encode(SECRET), &BASE64_STANDARD.encode(SECRET)];
        let description = format!("AADSTS7000215: Invalid secret provided: {}", quotes.join(" "));
        (
            "429 Too Many Requests\r\nRetry-After: 600",
            json!({"error": "invalid_client", "error_description": description}),
        )
    });
    let lab = Lab::new();
    let gateway = serve_with(&lab, &provider, "");
    let cause = "429 Too Many Requests: invalid_client: AADSTS7000215: Invalid secret provided: ... ... Basic ... ... ...";
    for _ in 0..3 {
        assert!(!assert_fails(&lab, &gateway, cause).contains("Nv7"));
    }
    assert_eq!(provider.results(1).len(), 1);
}

#[test]
fn an_answer_that_is_no_token_is_named() {
    for (status, body, cause) in [
        ("307 Temporary Redirect\r\nLocation: /elsewhere", json!({}), "no redirect is followed"),
        ("200 OK", json!({"error": "invalid_scope"}), "200 OK: invalid_scope"),
        ("200 OK", json!({"access_token": " "}), "has no access_token"),
        ("200 OK", json!({"access_token": "hunter2", "expires_in": -1}), "has a bad expires_in"),
        ("200 OK", json!({"access_token": "hunter2", "expires_in": 0}), "only good until"),
        ("200 OK", json!({"access_token": "hunter2\r\nX: y"}), "line break"),
        ("200 OK", json!({"access_token": "hunter2".repeat(200_000)}), "over 1 MiB"),
        ("200 OK\r\n\r\nhunter2", json!({}), "not in JSON"),
        ("200 OK\r\nContent-Length: 99", json!({"access_token": "hunter2"}), "no answer from"),
    ] {
        let (lab, provider) = (Lab::new(), provider(move |_| (status, body.clone())));
        assert!(!assert_fails(&lab, &serve_with(&lab, &provider, ""), cause).contains("hunter2"));
        assert_eq!(provider.results(1).len(), 1);
    }
}

#[test]
fn a_provider_is_verified_before_it_is_sent_anything() {
    let lab = Lab::new();
    lab.write("site/token.json", json!({"access_token": "over-tls", "expires_in": 1e15}).to_string());
    let at = |host| keys(&lab, &format!("https://{host}:PORT/files/token.json"), "");
    assert_fails(&lab, &serve(&lab, &at("other.test")), "not valid for name");
    let flags = configure(&lab, &at("b.test")).replace("--upstream-ca origin-ca.pem", "");
    assert_fails(&lab, &Gateway::start(&lab, &flags), "pass --upstream-ca");
    assert!(lab.origin.seen().is_empty());
    assert_eq!(injected(&lab, &serve(&lab, &at("b.test"))), "Bearer over-tls");
}
