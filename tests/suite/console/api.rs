//! Who may call the API, and the commands that do.

use std::os::unix::net::UnixStream;
use std::thread::scope;

use serde_json::json;

use super::{call, held, login, serve};
use crate::lab::{Lab, Ran, Rig, Runtime, eventually};
use crate::terminal::Tmux;

#[test]
fn only_a_persons_login_opens_the_api_and_it_opens_no_proxy() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let agents =
        lab.cli("token issue --config egressd.toml --allowlist allow.toml --state-dir state").ok().out;
    let (foreign, own) = (login(&Lab::new(), "admin"), login(&lab, "admin"));
    assert_eq!(gateway.admin("/api/v1/events").status, 401);
    assert_eq!(gateway.admin(&format!("/api/v1/events?token={own} -b token={own}")).status, 401);
    for token in [agents.trim(), &foreign, &own[..own.len() - 2]] {
        assert_eq!(call(&gateway, token, "events").status, 401);
    }
    assert_eq!(gateway.curl(&format!("http://a.test:PORT/ -U x:{own}")).status, 407);
    lab.assert_nothing_left();

    assert_eq!(call(&gateway, &own, "login").ok().json()["role"], "admin");
    lab.cli(&format!("token revoke {own} --state-dir state")).ok();
    eventually(|| call(&gateway, &own, "login").status == 401);
    lab.assert_never_written(&own);
}

#[test]
fn serve_prints_a_login_link_only_on_a_terminal() {
    let rig = Rig::new(Runtime::Bwrap);
    drop(serve(&rig, ""));
    assert!(
        !rig.read("serve.err").contains("token") && rig.events(json!({"action": "token_issue"})).is_empty()
    );
    let ports =
        ["--listen", "--dns-listen", "--admin-listen"].map(|flag| format!("{flag} 127.0.0.1:0")).join(" ");
    let terminal = Tmux::start(&rig, &rig.egressd(&format!("serve --state-dir state {ports}")));
    terminal.await_text("/console/#token=ey");
    rig.event(json!({"action": "token_issue", "role": "admin"}));
    terminal.press("C-c");
    eventually(|| UnixStream::connect(rig.path("state/gateway.sock")).is_err());
}

#[test]
fn each_role_can_do_only_its_own_and_every_action_has_its_actor() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let [viewer, reviewer, admin] = ["viewer", "reviewer", "admin"].map(|role| login(&lab, role));
    scope(|threads| {
        let reply = threads.spawn(|| gateway.curl("https://b.test:PORT/send -d the-report"));
        let case = held(&gateway, &reviewer);
        assert!(
            case.to_string().contains("the-report")
                && !held(&gateway, &viewer).to_string().contains("the-report")
        );
        let approve = format!("reviews/{}/approve", case["id"].as_str().unwrap());
        assert_eq!(call(&gateway, &viewer, &format!("{approve} -XPOST")).status, 403);
        assert_eq!(call(&gateway, &reviewer, &approve).status, 404);
        assert!(lab.origin.seen().is_empty());
        call(&gateway, &reviewer, &format!("{approve} -XPOST")).ok();
        reply.join().unwrap().ok();
    });
    let block = r#"agents/block -d {"agent":"127.0.0.1"}"#;
    assert_eq!(call(&gateway, &reviewer, block).status, 403);
    gateway.curl("http://a.test:PORT/").ok();
    call(&gateway, &admin, block).ok();
    gateway.curl("http://a.test:PORT/").refused("agent_blocked");
    for (action, actor) in [
        ("forbidden", "viewer-1"),
        ("approve", "reviewer-1"),
        ("forbidden", "reviewer-1"),
        ("agent_block", "admin-1"),
    ] {
        lab.event(json!({"action": action, "actor": actor}));
    }
}

#[test]
fn another_site_or_a_rebound_name_is_refused_even_with_a_login() {
    let lab = Lab::new();
    let gateway = serve(&lab, "admin_hosts = ['console.example.com']");
    let admin = login(&lab, "admin");
    for header in ["Origin:http://evil.test", "Origin:null", "Origin:http://127.0.0.1:1", "Host:evil.test"] {
        assert_eq!(call(&gateway, &admin, &format!("agents/block?agent=one -XPOST -H {header}")).status, 403);
    }
    assert_eq!(gateway.admin("/console/ -H Host:evil.test").status, 403);
    assert!(lab.events(json!({"action": "agent_block"})).is_empty());
    call(&gateway, &admin, "login -H Host:console.example.com -H Origin:https://console.example.com").ok();
}

#[test]
fn pages_of_events_add_up_to_the_log_and_bad_parameters_are_named() {
    let lab = Lab::new();
    for round in 0..2 {
        let gateway = serve(&lab, "");
        (0..9).for_each(|index| drop(gateway.curl(&format!("http://a.test:PORT/{round}/{index}")).ok()));
    }
    let (gateway, viewer) = (serve(&lab, ""), login(&lab, "viewer"));
    let (mut events, mut until) = (Vec::new(), Some(String::new()));
    while let Some(time) = until {
        let page = call(&gateway, &viewer, &format!("events?event=request&limit=4&until={time}")).ok().json();
        events.extend(page["events"].as_array().unwrap().clone());
        until = page["next"].as_str().map(String::from);
    }
    events.reverse();
    assert_eq!((events.len(), events), (18, lab.events(json!({"event": "request"}))));
    for (words, fault) in [
        ("events?since=lately", "since:"),
        ("events?limit=x", "limit:"),
        ("events?verdict=denied", "verdict:"),
        ("login -d [", "JSON"),
        ("events?agnet=x", "agnet:"),
        ("events?event=alerts", "event:"),
        ("events?host=a.test&host=b.test", "twice"),
        ("runs?since=1h", "since:"),
    ] {
        let reply = call(&gateway, &viewer, words);
        assert!(reply.status == 400 && reply.body.contains(fault), "{reply:#?}");
    }
}

#[test]
fn commands_work_from_afar_through_the_api() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let [viewer, admin] = ["viewer", "admin"].map(|role| login(&lab, role));
    let remote = |token: &str, words: &str| {
        let mut command = lab.egressd(&format!("{words} --admin-url http://{}", gateway.admin));
        Ran::of(command.env("EGRESSD_ADMIN_TOKEN", token))
    };
    scope(|threads| {
        let reply = threads.spawn(|| gateway.curl("https://b.test:PORT/send -d the-report"));
        let id = held(&gateway, &admin)["id"].as_str().unwrap().to_owned();
        assert_eq!(remote(&viewer, "review list --json").ok().rows()[0]["id"], *id);
        assert!(remote(&admin, &format!("review show {id}")).ok().out.contains("the-report"));
        remote(&viewer, &format!("review deny {id}")).fails(1, "for the role reviewer");
        remote(&admin, &format!("review deny {id}")).ok();
        reply.join().unwrap().refused("review_denied");
    });
    assert!(lab.origin.seen().is_empty());
    remote(&admin, "agents block 127.0.0.1").ok();
    assert_eq!(remote(&viewer, "agents list --json").ok().rows()[0]["blocked"], true);
    let words = "log show --json --host B.test";
    assert_eq!(remote(&viewer, words).ok().out, lab.cli(&format!("{words} --state-dir state")).ok().out);
    Ran::of(lab.egressd(&format!("token revoke {viewer}")).env("EGRESSD_ADMIN_URL", "http://127.0.0.1:1"))
        .fails(1, "gateway's machine");
    assert!(remote(&viewer, "runs list --json").ok().rows().is_empty());
    remote("nonsense", "agents list").fails(1, "not a login");
}

#[test]
fn bad_logins_and_the_reading_of_a_preview_are_logged_with_their_address() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let reviewer = login(&lab, "reviewer");
    for _ in 0..8 {
        assert_eq!(call(&gateway, "not-a-login", "login -XPOST").status, 401);
    }
    call(&gateway, &reviewer, "login -XPOST").ok();
    lab.event(json!({"action": "login", "client": "127.0.0.1"}));
    assert_eq!(lab.events(json!({"action": "login_failed", "client": "127.0.0.1"})).len(), 5);
    lab.assert_never_written("not-a-login");

    gateway.curl("https://b.test:PORT/send -m1 -d the-report");
    let id = held(&gateway, &login(&lab, "viewer"))["id"].clone();
    assert!(!call(&gateway, &reviewer, "reviews?previews=false").ok().body.contains("the-report"));
    assert!(lab.events(json!({"action": "preview_view"})).is_empty());
    for _ in 0..2 {
        assert!(call(&gateway, &reviewer, "reviews").ok().body.contains("the-report"));
    }
    assert_eq!(lab.events(json!({"action": "preview_view", "actor": "reviewer-1", "id": id})).len(), 1);
}

#[test]
fn a_filter_takes_in_subagents_and_the_whole_of_its_last_day() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let admin = login(&lab, "admin");
    for agent in ["x", "x/kid", "xy"] {
        call(&gateway, &admin, &format!("agents/block?agent={agent} -XPOST")).ok();
    }
    let today = jiff::Timestamp::now().strftime("%F");
    let page = call(&gateway, &admin, &format!("events?agent=x&until={today}")).ok().json();
    let mut shown =
        lab.cli(&format!("log show --json --agent x --until {today} --state-dir state")).ok().rows();
    assert_eq!(shown.iter().map(|event| &event["agent"]).collect::<Vec<_>>(), ["x", "x/kid"]);
    shown.reverse();
    assert_eq!(page["events"], json!(shown));
}

#[test]
fn runs_from_afar_are_all_listed_and_held_against_the_log() {
    let lab = Lab::new();
    lab.cli("run --state-dir state -- true").ok();
    let gateway = serve(&lab, "");
    let viewer = login(&lab, "viewer");
    let remote = |words: &str| {
        let mut command = lab.egressd(&format!("{words} --admin-url http://{}", gateway.admin));
        Ran::of(command.env("EGRESSD_ADMIN_TOKEN", &viewer))
    };
    let id = remote("runs list --json").ok().rows()[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(remote(&format!("runs show {id}")).ok().err, "");
    let path = Ran::of(lab.program("sh").args(["-c", "echo state/runs/*/*.json"])).ok().out;
    let record = lab.read(path.trim());
    lab.write(path.trim(), record.replace(r#""exit_code":0"#, r#""exit_code":1"#));
    remote(&format!("runs show {id}")).fails(1, "changed after the run");

    for number in 0..1100 {
        let other = format!("{number:016x}");
        lab.write(&path.trim().replace(&id, &other), record.replace(&id, &other));
    }
    lab.write(&path.trim().replace(&id, "damaged"), "{");
    let listed = remote("runs list").ok();
    assert_eq!(listed.out, lab.cli("runs list --state-dir state").ok().out);
    assert!(listed.out.lines().count() == 1101 && listed.err.contains("no run record"), "{}", listed.err);
    assert_eq!(remote("runs list -n 1050").ok().out.lines().count(), 1050);
}

#[test]
fn what_leaves_on_a_standing_approval_is_kept() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    gateway.curl("https://b.test:PORT/pay -m1 -d to=acme");
    let case = held(&gateway, &login(&lab, "viewer"));
    let approve = format!("review approve {} --for 15m --state-dir state", case["id"].as_str().unwrap());
    assert!(lab.cli(&approve).ok().err.contains("whatever the body"));
    gateway.curl("https://b.test:PORT/pay -d to=other").ok();
    let done = lab.event(json!({"event": "done", "path": "/pay", "status": 200}));
    let payload = lab.cli(&format!("log payload {} --state-dir state", done["id"].as_str().unwrap())).ok();
    assert!(payload.out.contains("to=other"), "{payload:#?}");
}
