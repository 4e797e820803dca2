//! The URLs that a request has the provider contact.

use serde_json::json;

use super::{DOORS, allowlist, arrived, ask, post, serve, with_image};
use crate::lab::{Gateway, Lab, Rig, Runtime, TOKEN};

#[test]
fn an_unlisted_host_is_refused_at_every_door_and_logged_under_its_own_name() {
    let lab = Lab::new();
    let gateway = serve(&lab, "anthropic", "on_secret = 'log'");
    for door in DOORS {
        let reply = post(&lab, &gateway, door, with_image("https://b.test/DATA").to_string());
        assert!(reply.refused("provider_url_not_allowed").body.contains("--allow b.test"));
    }
    lab.assert_nothing_left();
    let denial =
        json!({"host": "b.test", "path": "/DATA", "provider": "a.test", "reason": "host_not_allowed"});
    assert_eq!(lab.events(denial).len(), DOORS.len());
}

#[test]
fn an_allowed_url_arrives_as_sent_and_is_logged() {
    let lab = Lab::new();
    let gateway = serve(&lab, "anthropic", "");
    let body = format!("{:#}\n", with_image("https://docs.test/cat.png"));
    for door in DOORS {
        post(&lab, &gateway, &format!("{door} -H Transfer-Encoding:chunked"), &body).ok();
        assert_eq!(lab.origin.last().body.unwrap(), body);
    }
    let logged = json!({"host": "docs.test", "method": "GET", "provider": "a.test", "verdict": "allow"});
    assert_eq!(lab.events(logged).len(), DOORS.len());
}

#[test]
fn a_url_after_megabytes_of_history_keeps_all_of_it_from_the_provider() {
    let lab = Lab::new();
    let gateway = serve(&lab, "anthropic", "");
    let mut request = with_image("https://b.test/");
    request["history"] = "word ".repeat(600_000).into();
    ask(&lab, &gateway, &request).refused("provider_url_not_allowed");
    lab.assert_nothing_left();

    request["messages"] = json!([]);
    ask(&lab, &gateway, &request).ok();
    assert!(arrived(&lab) == request);
}

#[test]
fn many_urls_are_counted_by_host() {
    let lab = Lab::new();
    let gateway = serve(&lab, "openai", "");
    let images: Vec<_> =
        (0..300).map(|n| json!({"image_url": format!("https://docs.test/{}", n % 150)})).collect();
    ask(&lab, &gateway, &json!({"input": images})).ok();
    let events = lab.events(json!({"event": "request", "host": "docs.test"}));
    assert_eq!((events.len(), &events[100]["count"]), (101, &json!(50)));
}

#[test]
fn a_secret_in_a_url_is_refused_though_the_models_entry_lets_secrets_pass() {
    let lab = Lab::new();
    let gateway = serve(&lab, "anthropic", "on_secret = 'log'");
    for url in [format!("https://docs.test/{TOKEN}"), format!("https://docs.test/?q={TOKEN}")] {
        ask(&lab, &gateway, &with_image(&url)).refused("provider_url_not_allowed");
    }
    lab.assert_nothing_left();
    lab.event(json!({"host": "docs.test", "reason": "secret_found"}));
    lab.assert_never_written(TOKEN);
}

#[test]
fn a_narrowed_token_narrows_what_the_provider_may_contact() {
    let lab = Lab::new();
    let gateway = serve(&lab, "anthropic", "");
    let token = |words: &str| lab.cli(&format!("token {words} --state-dir state")).ok().out.trim().to_owned();
    let parent = token("issue --profile default --agent lead");
    let child = token(&format!("narrow {parent} --agent child --host a.test"));
    let send = |token: &str| {
        let body = with_image("https://docs.test/").to_string();
        post(&lab, &gateway, &format!("https://a.test:PORT/ -U agent:{token}"), body)
    };
    send(&child).refused("provider_url_not_allowed");
    lab.assert_nothing_left();
    send(&parent).ok();
}

#[test]
fn after_a_sensitive_read_the_model_is_reached_and_no_host_through_it() {
    let rig = Rig::new(Runtime::Bwrap);
    rig.write("rows", "private");
    rig.write("allow.toml", allowlist(&rig, "anthropic", "after_sensitive = 'allow'"));
    let script = format!(
        "send() {{ curl -so /dev/null -w '%{{http_code}} ' -d \"$1\" https://a.test:PORT/; }}
        send '{image}'; cat /inputs/rows >/dev/null; send '{image}'; send '{{}}'",
        image = with_image("https://docs.test/")
    );
    assert_eq!(rig.run("--sensitive rows", &script).ok().out, "200 403 200 ");
    assert_eq!(rig.origin.seen().len(), 2);
    rig.event(json!({"host": "docs.test", "reason": "sensitive_read"}));
}

#[test]
fn a_rollout_only_notes_what_it_would_refuse() {
    let lab = Lab::new();
    lab.write("egressd.toml", "enforce = false");
    let flags = lab.flags(&allowlist(&lab, "anthropic", ""));
    let gateway = Gateway::start(&lab, &format!("--config egressd.toml {flags}"));
    let mut request = with_image("https://b.test/");
    request["tools"] = json!([{"type": "web_search_20250305"}]);
    post(&lab, &gateway, "http://a.test:PORT/", request.to_string()).ok();
    assert_eq!(arrived(&lab), request);
    lab.event(json!({"host": "b.test", "would_deny": "host_not_allowed"}));
    lab.event(json!({"event": "done", "would_deny": "provider_tool_not_allowed"}));
}

#[test]
fn learn_drafts_an_entry_for_the_host_that_the_provider_was_refused() {
    let lab = Lab::new();
    let gateway = serve(&lab, "anthropic", "");
    ask(&lab, &gateway, &with_image("https://images.example.com/cat.png"))
        .refused("provider_url_not_allowed");
    gateway.stop();
    let draft = lab.cli("learn --allowlist allow.toml --state-dir state").ok().out;
    assert_eq!(draft.matches("[[allow]]").count(), 1, "{draft}");
    assert!(draft.contains("host = \"images.example.com\"") && draft.contains("/cat.png"), "{draft}");
}
