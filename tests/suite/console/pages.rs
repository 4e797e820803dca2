//! The console, in a real browser.

use std::thread::scope;

use serde_json::json;

use super::browser::Browser;
use super::{login, serve};
use crate::lab::{Gateway, Lab, Rig, Runtime};

pub(super) const MARKUP: &str = "<img/src=x/onerror=alert(1)><b>bold</b>";

pub(super) fn enter(lab: &Lab, gateway: &Gateway, role: &str) -> Browser {
    let mut browser = Browser::start(lab);
    browser.open(&format!("http://{}/console/#token={}", gateway.admin, login(lab, role)));
    browser.sees(&format!("{role}-1"));
    browser
}

#[test]
fn an_admin_follows_a_denial_to_its_entry_and_stops_the_agent() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let mut browser = enter(&lab, &gateway, "admin");
    assert!(!browser.evaluate("location.href").as_str().unwrap().contains("token"));
    gateway.curl("https://a.test:PORT/docs").ok();
    (0..5).for_each(|_| drop(gateway.curl("http://c.test:PORT/wanted").refused("host_not_allowed")));
    browser.sees("/docs");
    browser.until("document.querySelectorAll('.bar .denied, .bar .allowed').length > 1");
    browser.screenshot("traffic");
    browser.fill("main input", "wanted");
    browser.until("!document.body.innerText.includes('/docs')");

    browser.click("tr.opens", "host_not_allowed");
    browser.sees("host = \"c.test\"");
    browser.screenshot("denial");
    browser.click("dialog button", "Close");
    browser.click("nav a", "alerts");
    browser.click("tr.opens", "repeated_blocks");
    browser.sees("5 attempts were refused");
    browser.click("dialog button", "Close");
    browser.click("nav a", "allowlist");
    browser.sees("2999-01-02");
    browser.until("document.querySelectorAll('tbody time').length == 1");
    browser.screenshot("allowlist");

    browser.click("nav a", "agents");
    browser.click("button", "Stop agent");
    browser.sees("Unblock");
    browser.screenshot("agents");
    gateway.curl("http://a.test:PORT/").refused("agent_blocked");
    lab.event(json!({"action": "agent_block", "actor": "admin-1"}));
    let outside = "performance.getEntriesByType('resource').some(({ name }) => !name.startsWith(origin))";
    assert_eq!((browser.evaluate(outside), browser.exceptions.len()), (json!(false), 0));
}

#[test]
fn a_reviewer_approves_and_an_agents_markup_stays_text() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let mut browser = enter(&lab, &gateway, "reviewer");
    browser.click("nav a", "approvals");
    scope(|threads| {
        let reply = threads.spawn(|| gateway.curl(&format!("https://b.test:PORT/send -d {MARKUP}")));
        browser.sees(MARKUP);
        assert_eq!(browser.evaluate("document.querySelectorAll('main img, main b').length"), 0);
        browser.screenshot("approvals");
        assert!(lab.origin.seen().is_empty());
        browser.click("button", "Approve");
        reply.join().unwrap().ok();
    });
    lab.event(json!({"event": "done", "verdict": "allow", "actor": "reviewer-1"}));
    browser.click("nav a", "agents");
    browser.sees("127.0.0.1");
    assert!(!browser.text().contains("Stop agent") && browser.exceptions.is_empty());
}

#[test]
fn a_run_has_a_timeline_and_can_be_stopped() {
    let rig = Rig::new(Runtime::Bwrap);
    let gateway = serve(&rig, "");
    let script = format!("curl -s http://c.test/wanted >/dev/null; : '{MARKUP}'; echo up; sleep 45");
    let mut run = Rig::until_up(&mut rig.command("", &script));
    let mut browser = enter(&rig, &gateway, "admin");
    browser.click("nav a", "runs");
    browser.click("main a", MARKUP);
    browser.sees("host_not_allowed");
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main b').length"), 0);
    browser.screenshot("run");
    browser.click("button", "Stop run");
    run.wait().unwrap();
    assert_eq!(rig.record()["outcome"], "stopped");
    rig.event(json!({"action": "run_stop", "actor": "admin-1"}));
}

#[test]
fn a_stranger_and_a_rebound_name_see_nothing() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let mut browser = Browser::start(&lab);
    browser.open(&format!("http://evil.test:{}/console/", gateway.admin.port()));
    browser.sees("admin_hosts");
    browser.open(&format!("http://{}/", gateway.admin));
    browser.sees("Log in");
    browser.until("document.querySelector('input') != null");
    browser.fill("input", "nonsense");
    browser.click("button", "Log in");
    browser.sees("not a login");
    browser.fill("input", &login(&lab, "viewer"));
    browser.click("button", "Log in");
    browser.sees("viewer-1");
}
