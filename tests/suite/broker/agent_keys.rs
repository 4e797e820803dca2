//! Keys that an agent itself sends to a model's API.

use serde_json::json;

use super::SECRET;
use crate::lab::{Lab, Ran, Rig, Runtime};

/// Made up, but of a form that the scanner knows.
const OWN_KEY: &str = concat!(
    "sk-ant",
    "-api03-Zq8Lw2Nv7Rt4Yx1Bc6Hj3Km9Pd5Gf0Sa2Ue7Io4Wy1Xn8Tb3Vc6Mr9Kl2Jh5Dg8Fs1Aq4Ew7Ru0Ti3Op6Zx9CvBn2Lk5HjAA"
);

/// Each way in which a request can carry `$KEY`, as options of curl.
const PLACES: [&str; 9] = [
    r#"-H "x-api-key: $KEY" https://a.test:PORT/"#,
    r#"-H "Authorization: Bearer $KEY" https://a.test:PORT/"#,
    r#"-H "x-goog-api-key: $KEY" https://a.test:PORT/"#,
    r#"-H "api-key: $KEY" https://a.test:PORT/"#,
    r#"-H "Sec-WebSocket-Protocol: realtime, openai-insecure-api-key.$KEY" https://a.test:PORT/"#,
    r#""https://a.test:PORT/?alt=sse&key=$KEY&last=1""#,
    r#""https://a.test:PORT/?%6bey=$KEY""#,
    r#""https://a.test:PORT/?access_token=$KEY""#,
    r#"--http1.1 -H "x-api-key: $KEY" https://a.test:PORT/account"#,
];

fn model_entries(lab: &Lab, keys: &str) -> String {
    lab.allow("a.test", &format!("api = 'anthropic'; {keys}")) + &lab.allow("a.test", "paths = ['/account']")
}

fn rig() -> Rig {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("allow.toml", model_entries(&rig, ""));
    rig
}

fn send_in_every_place(rig: &Rig, flags: &str, prelude: &str) -> Ran {
    let script: String = PLACES.iter().map(|place| format!("curl -s {place}\n")).collect();
    Ran::of(rig.command(flags, &format!("{prelude}\n{script}")).env("KEY", OWN_KEY).env("REAL", SECRET)).ok()
}

#[test]
fn a_key_that_the_agent_brings_is_refused_wherever_it_is() {
    for (flags, fix) in
        [("", "--secret VARIABLE"), ("--env KEY", "--secret VARIABLE"), ("--secret REAL@a.test", "$REAL")]
    {
        let rig = rig();
        let ran = send_in_every_place(&rig, flags, "KEY=somebody-elses-key");
        assert_eq!(ran.out.matches(r#""reason":"key_not_allowed""#).count(), PLACES.len(), "{ran:#?}");
        assert!(ran.err.contains(fix), "{ran:#?}");
        rig.assert_nothing_left();
        assert!(!rig.cli("log show --state-dir state --json").out.contains("somebody-elses-key"));
    }
}

#[test]
fn a_key_that_the_user_passed_arrives_as_it_was_sent() {
    let rig = rig();
    assert_eq!(send_in_every_place(&rig, "--env KEY", "").err, "");
    let seen = rig.origin.seen();
    assert_eq!(seen.len(), PLACES.len());
    for request in &seen {
        let in_header = request.headers.values().any(|value| value.to_str().unwrap().ends_with(OWN_KEY));
        assert!(in_header || request.target.contains(OWN_KEY), "{request:#?}");
    }
    assert_eq!(seen[5].target, format!("/?alt=sse&key={OWN_KEY}&last=1"));
    rig.event(json!({"event": "done", "forwarded": ["x-api-key"]}));
    rig.assert_never_written(OWN_KEY);
}

#[test]
fn a_passed_key_carries_no_other_key_with_it() {
    let rig = rig();
    let script = r#"curl -s -H "x-api-key: $KEY" -H 'x-api-key: theirs' https://a.test:PORT/
        curl -s -H "x-api-key: $KEY" -H 'Authorization: Bearer theirs' https://a.test:PORT/
        curl -s -H "x-api-key: theirs, $KEY" https://a.test:PORT/
        curl -s "https://a.test:PORT/?key=$KEY;key=theirs""#;
    let ran = Ran::of(rig.command("--env KEY", script).env("KEY", OWN_KEY)).ok();
    assert_eq!(ran.out.matches(r#""reason":"key_not_allowed""#).count(), 4, "{ran:#?}");
    rig.assert_nothing_left();
}

#[test]
fn a_passed_key_is_not_sent_in_the_clear_or_to_a_host_that_is_no_model() {
    let rig = rig();
    rig.write("allow.toml", model_entries(&rig, "") + &rig.allow("b.test", ""));
    let script = r#"curl -s -H "x-api-key: $KEY" http://a.test:PORT/ https://b.test:PORT/"#;
    Ran::of(rig.command("--env KEY", script).env("KEY", OWN_KEY)).ok();
    let keys: Vec<_> =
        rig.origin.seen().iter().map(|seen| seen.header("x-api-key").map(String::from)).collect();
    assert_eq!(keys, [None, None]);
}

#[test]
fn a_query_whose_passed_key_cannot_go_is_refused() {
    let rig = rig();
    let script = r#"curl -s "http://a.test:PORT/?key=$KEY""#;
    let ran = Ran::of(rig.command("--env KEY", script).env("KEY", OWN_KEY)).ok();
    assert!(ran.out.contains("key_not_allowed") && ran.out.contains("it needs https"), "{ran:#?}");
    rig.assert_nothing_left();
}

#[test]
fn beside_a_secret_no_entry_forwards_a_key_to_a_model() {
    let rig = rig();
    let ran =
        send_in_every_place(&rig, "--forward-agent-keys --secret REAL@a.test", "KEY=somebody-elses-key");
    assert_eq!(ran.out.matches(r#""reason":"key_not_allowed""#).count(), PLACES.len(), "{ran:#?}");
    rig.assert_nothing_left();
}

#[test]
fn a_gateway_forwards_the_keys_of_its_agents_only_if_it_says_so() {
    let lab = Lab::new();
    let flags = lab.flags(&model_entries(&lab, ""));
    let request = "-H x-api-key:their-own https://a.test:PORT/";

    let gateway = crate::lab::Gateway::start(&lab, &flags);
    let refusal = gateway.curl(request).refused("key_not_allowed");
    assert!(refusal.header("egressd-hint").unwrap().contains("forward_agent_keys = true"));
    lab.assert_nothing_left();
    gateway.stop();

    lab.write("egressd.toml", "forward_agent_keys = true");
    for consent in ["--forward-agent-keys", "--config egressd.toml"] {
        let gateway = crate::lab::Gateway::start(&lab, &format!("{flags} {consent}"));
        gateway.curl(request).ok();
        assert_eq!(lab.origin.last().header("x-api-key"), Some("their-own"));
        gateway.stop();
    }
}

#[test]
fn no_preset_forwards_a_key() {
    let lab = Lab::new();
    for preset in ["anthropic", "openai", "gemini", "chatgpt", "claude-code"] {
        let rows = lab.cli(&format!("inventory --json --preset {preset}")).ok().rows();
        let allows: Vec<_> = rows.iter().filter(|row| row["kind"] == "allow").collect();
        assert!(
            !allows.is_empty() && allows.iter().all(|row| row["forward_headers"] == json!([])),
            "{rows:#?}"
        );
    }
}
