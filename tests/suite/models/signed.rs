//! What a provider has signed goes back byte for byte, and nothing else is spared the scan.

use serde_json::{Value, json};

use super::reading::gzip;
use super::{allowlist, arrived, ask, post, serve};
use crate::lab::{Gateway, Lab, Ran, Rig, Runtime, TOKEN};

const REDACT: &str = "on_secret = 'redact'";

fn thinking() -> Value {
    json!({"type": "thinking", "thinking": format!("I saw {TOKEN}."), "signature": format!("Eq/{TOKEN}/==")})
}

fn history(block: Value) -> Value {
    json!({"messages": [{"role": "assistant", "content": [block]}]})
}

/// Has the provider answer a request with this body. `query` sets the headers of the answer.
fn receive(lab: &Lab, gateway: &Gateway, query: &str, answer: impl AsRef<[u8]>) -> String {
    lab.write("site/answer", answer);
    post(lab, gateway, &format!("https://a.test:PORT/files/answer?{query}"), "{}").ok().body
}

fn secrets_that_arrive(lab: &Lab, gateway: &Gateway, request: &Value) -> usize {
    ask(lab, gateway, request).ok();
    arrived(lab).to_string().matches(TOKEN).count()
}

#[test]
fn a_block_is_masked_until_the_provider_has_sent_it_in_any_form() {
    let whole = json!({"content": [thinking()]}).to_string();
    let streamed = format!("event: done\ndata: {}\n\n", json!({"item": thinking()}));
    for answer in [whole, streamed] {
        for (query, sent) in
            [("", answer.clone().into_bytes()), ("content-encoding=gzip", gzip(answer.as_bytes()))]
        {
            let lab = Lab::new();
            let gateway = serve(&lab, "anthropic", REDACT);
            assert_eq!(secrets_that_arrive(&lab, &gateway, &history(thinking())), 0);
            assert_eq!(receive(&lab, &gateway, query, sent), answer);
            ask(&lab, &gateway, &history(thinking())).ok();
            assert_eq!(lab.origin.last().body.unwrap(), history(thinking()).to_string());
        }
    }
}

#[test]
fn a_known_block_is_no_reason_to_refuse_a_request() {
    let lab = Lab::new();
    let gateway = serve(&lab, "anthropic", "on_secret = 'deny'");
    ask(&lab, &gateway, &history(thinking())).refused("secret_found");
    receive(&lab, &gateway, "", thinking().to_string());
    assert_eq!(secrets_that_arrive(&lab, &gateway, &history(thinking())), 2);
}

#[test]
fn a_known_block_carries_no_other_secret_out() {
    let lab = Lab::new();
    let gateway = serve(&lab, "anthropic", REDACT);
    let plain = json!({"type": "text", "text": TOKEN});
    receive(&lab, &gateway, "", json!({"content": [thinking(), plain]}).to_string());
    let altered = |key: &str, value: String| {
        let mut block = thinking();
        block[key] = value.into();
        history(block)
    };
    for (request, from_the_provider) in [
        (altered("thinking", format!("I saw {TOKEN}!")), 1),
        (altered("text", TOKEN.into()), 2),
        (json!({"system": TOKEN, "messages": [thinking(), plain]}), 2),
        (history(json!({"type": "redacted_thinking", "data": TOKEN})), 0),
    ] {
        assert_eq!(secrets_that_arrive(&lab, &gateway, &request), from_the_provider, "{request}");
    }
}

#[test]
fn a_block_from_one_provider_is_not_known_at_another() {
    let lab = Lab::new();
    let gateway = lab.serve(&(allowlist(&lab, "anthropic", "") + &lab.allow("c.test", "api = 'anthropic'")));
    receive(&lab, &gateway, "", thinking().to_string());
    post(&lab, &gateway, "https://c.test:PORT/", history(thinking()).to_string()).refused("secret_found");
    assert_eq!(lab.origin.seen().len(), 1);
}

#[test]
fn a_block_is_still_known_after_the_gateway_was_killed() {
    let lab = Lab::new();
    receive(&lab, &serve(&lab, "anthropic", REDACT), "", thinking().to_string());
    assert_eq!(secrets_that_arrive(&lab, &serve(&lab, "anthropic", REDACT), &history(thinking())), 2);
    lab.assert_never_written(TOKEN);
}

#[test]
fn a_later_run_sends_back_what_an_earlier_one_received() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("allow.toml", allowlist(&rig, "anthropic", REDACT));
    rig.write("site/answer", thinking().to_string());
    rig.write("history", history(thinking()).to_string());
    rig.run("", "curl -sfo /dev/null -d {} https://a.test:PORT/files/answer").ok();
    rig.run("--input history", "curl -sf -d @/inputs/history https://a.test:PORT/").ok();
    assert_eq!(arrived(&rig), history(thinking()));
}

#[test]
fn digests_of_version_1_are_still_known() {
    let lab = Lab::new();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/signed-state");
    Ran::of(lab.program("cp").args(["-r", fixture, "state"])).ok();
    let gateway = serve(&lab, "anthropic", REDACT);
    let block = json!({"type": "redacted_thinking", "data": TOKEN});
    assert_eq!(secrets_that_arrive(&lab, &gateway, &history(block)), 1);
}
