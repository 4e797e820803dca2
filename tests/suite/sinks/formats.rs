//! What an event looks like when it arrives, and what it then proves.

use std::fs;

use serde_json::{Value, json};

use super::services::slack;
use super::{Service, await_all, denial, logged, plant, read, serve, traffic, with_sinks};
use crate::lab::{Lab, Ran, Rig, Runtime, TOKEN, Tools, eventually};

const FORMATS: [&str; 4] = ["json", "ocsf", "ecs", "cef"];
const VALIDATE_OCSF: &str = "import functools, json, jsonschema
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
ocsf = OcsfJsonSchemaEmbedded(get_ocsf_schema(version='1.8.0'))
@functools.cache
def validator(uid):
    schema = ocsf.get_class_schema(ocsf.lookup_class_name_from_uid(uid), ['host', 'security_control'])
    return jsonschema.Draft202012Validator(schema)
events = [json.loads(line) for line in open('ocsf')]
for event in events:
    for error in validator(event['class_uid']).iter_errors(event):
        print(event['unmapped']['event'], error.json_path, error.validator, error.validator_value, error.message[:200])
    assert not validator(event['class_uid']).is_valid({key: event[key] for key in event if key != 'time'})
print(*sorted({event['class_uid'] for event in events}))";

/// One for each format, with its name.
fn files() -> String {
    FORMATS
        .map(|format| format!("kind = 'file'; path = '{format}'; format = '{format}'"))
        .join("; [[sinks]]; ")
}

#[test]
fn every_class_of_event_is_valid_ocsf() {
    let rig = Rig::new(Runtime::Bwrap);
    traffic(&rig);
    with_sinks(&rig, &files());
    rig.write("work/old", "");
    let script = format!(
        "rm old; touch new; getent hosts a.test b.test || true; curl -s -X PURGE https://a.test:PORT/
        curl -s -d {TOKEN} https://a.test:PORT/; curl -s http://127.0.0.1:PORT/ --noproxy '' || true"
    );
    rig.run("--config egressd.toml --workspace work --writable", &script).ok();
    let gateway = serve(&rig, &files());
    gateway.ask("nonsense\r\n\r\n");
    gateway.ask("CONNECT [::1]:PORT HTTP/1.1\r\n\r\n");
    rig.cli("agents block someone --state-dir state").ok();
    rig.event(json!({"action": "agent_block"}));
    await_all(&logged(&rig), || read(&rig, "ocsf"));
    gateway.stop();
    let checked = Ran::of(rig.program(&Tools::python().path("python")).args(["-c", VALIDATE_OCSF])).ok();
    assert!(checked.out == "1001 1007 2004 4001 4002 4003 6003\n", "{}", checked.out);
}

#[test]
fn what_any_sink_has_kept_shows_a_log_that_was_cut_short_or_written_anew() {
    let lab = Lab::new();
    let (mut sinks, mut services) = (vec![files()], Vec::new());
    for (kind, format) in ["webhook", "splunk", "elasticsearch", "otlp"]
        .iter()
        .flat_map(|kind| FORMATS.map(|format| (kind, format)))
    {
        let service = Service::start(|post, kept| {
            kept.push(post.body.trim_end().into());
            (
                "200 OK",
                json!({"items": vec![json!({"create": {"status": 201}}); post.body.lines().count() / 2]}),
            )
        });
        sinks.push(service.sink(kind, &format!("format = '{format}'")));
        services.push((format!("{kind}-{format}"), service));
    }
    let events = traffic(&lab);
    assert_eq!(events.last().unwrap()["kind"], "seal");
    let segment = format!("state/audit/{}.000001.jsonl", events[0]["stream"].as_str().unwrap());
    let (whole, gateway) = (lab.read(&segment), serve(&lab, &sinks.join("; [[sinks]]; ")));
    for (name, service) in &services {
        await_all(&events, || service.text());
        lab.write(name, service.text());
    }
    for format in FORMATS {
        await_all(&events, || read(&lab, format));
    }
    gateway.stop();
    let copies: Vec<_> = services.iter().map(|(name, _)| &**name).chain(FORMATS).collect();
    let verify = |copy: &str| lab.cli(&format!("log verify --state-dir state --checkpoint {copy}"));
    for copy in &copies {
        verify(copy).ok();
    }

    // With the later stream gone, only the copies know where the first ended.
    fs::remove_dir_all(lab.path("state/audit")).unwrap();
    lab.write(&segment, whole.split_inclusive('\n').take(3).collect::<String>());
    lab.cli("log verify --state-dir state").fails(1, "unproven");
    for copy in &copies {
        verify(copy).fails(1, "cut short");
    }

    fs::remove_dir_all(lab.path("state/audit")).unwrap();
    traffic(&lab);
    lab.cli("log verify --state-dir state --sealed").ok();
    for copy in &copies {
        verify(copy).fails(1, "its files are gone");
    }
}

#[test]
fn an_agents_text_forges_no_line_no_field_and_no_mention() {
    let (lab, slack) = (Lab::new(), slack());
    let hostile = "a\\ act=allow cs2=0\r\nCEF:0|x|\u{2028}\u{85}\"}\n{\"v\":1} <!channel> <@U1> @here https://evil.test \\";
    let mut planted = denial(hostile);
    for field in ["agent", "path", "method", "reason"] {
        planted[field] = hostile.into();
    }
    plant(&lab, [planted]);
    let sinks = format!("{}; [[sinks]]; {}", files(), slack.sink("slack", ""));
    let gateway = serve(&lab, &sinks.replace("kind =", "events = 'denied'; kind ="));
    gateway
        .ask("GET http://b.test/|act=allow@here%0ACEF:0| HTTP/1.1\r\nHost: b.test\r\n\r\n")
        .refused("host_not_allowed");
    let events = lab.events(json!({"verdict": "deny"}));
    assert_eq!(events.len(), 2);

    for (format, original) in [("json", ""), ("ocsf", "/unmapped"), ("ecs", "/egressd")] {
        await_all(&events, || read(&lab, format));
        let text = read(&lab, format);
        let parse = |line| serde_json::from_str::<Value>(line).unwrap().pointer(original).unwrap().clone();
        assert!(
            text.lines().count() == 2 && text.lines().all(|line| events.contains(&parse(line))),
            "{text}"
        );
    }
    await_all(&events, || read(&lab, "cef"));
    let cef = read(&lab, "cef");
    assert_eq!(cef.matches(['\n', '\r', '\u{85}', '\u{2028}']).count(), 2, "{cef}");
    for line in cef.lines() {
        assert_eq!(line.matches('|').count(), 7, "{line}");
        let plain = line.replace("\\\\", "").replace("\\=", "");
        assert_eq!(["act=", "act=deny ", "cs2="].map(|key| plain.matches(key).count()), [1; 3], "{line}");
    }
    eventually(|| slack.kept().len() >= 2);
    let text = slack.text();
    assert!(text.lines().count() == 2 && text.is_ascii() && text.contains("&lt;!channel&gt;"), "{text}");
    assert!(["<", ">", "@", "://", "evil.test"].iter().all(|sign| !text.contains(sign)), "{text}");
}
