//! Local servers that keep the rules of each service.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    KEY, Service, await_all, await_metric, denial, logged, metric, plant, serve, traffic, with_sinks,
};
use crate::lab::{Lab, Ran, eventually};

/// Standard Webhooks, by another HMAC than the gateway's.
const CHECK_SIGNATURE: &str = "import base64, hmac, json, sys, time
posts = [json.loads(line) for line in open('posts')]
for id, when, signature, body in posts:
    mac = hmac.digest(base64.b64decode(sys.argv[1].removeprefix('whsec_')), f'{id}.{when}.{body}'.encode(), 'sha256')
    assert signature == 'v1,' + base64.b64encode(mac).decode() and abs(time.time() - int(when)) < 300
print(len(posts))";

#[test]
fn a_webhook_is_signed_and_retried_when_asked_under_the_same_id() {
    let (lab, first) = (Lab::new(), Mutex::new(None));
    let hook = Service::start(move |post, kept| {
        assert_eq!(post.header("content-type"), "application/json");
        assert_eq!(post.header("authorization"), format!("Bearer {KEY}"));
        let [id, when, signature] =
            ["id", "timestamp", "signature"].map(|name| post.header(&format!("webhook-{name}")));
        let mut first = first.lock();
        let Some((first_id, refused_at)) = &*first else {
            *first = Some((id.to_owned(), Instant::now()));
            return ("429 Wait\r\nRetry-After: 2", json!("slow down"));
        };
        let is_proper =
            !kept.is_empty() || (id == first_id && refused_at.elapsed() >= Duration::from_secs(2));
        kept.push(if is_proper {
            json!([id, when, signature, post.body]).to_string()
        } else {
            "too soon".into()
        });
        ("200 OK", json!({}))
    });
    let (events, signing) = (traffic(&lab), concat!("whsec", "_c2lnbmluZyBrZXkgb2YgdGhlIHRlc3Rz"));
    lab.write("signing", signing);
    let keys = "credential = 'key'; signing_key = 'signing'; [credentials.signing]; source.file = 'signing'";
    let _gateway = serve(&lab, &hook.sink("webhook", keys));
    await_all(&events, || hook.text());

    let posts = hook.kept();
    lab.write("posts", posts.join("\n"));
    let checked = Ran::of(lab.program("/usr/bin/python3").args(["-c", CHECK_SIGNATURE, signing])).ok();
    assert_eq!(checked.out.trim(), posts.len().to_string());
    let bodies = posts.iter().map(|post| serde_json::from_str::<[String; 4]>(post).unwrap());
    let got: Vec<_> =
        bodies.flat_map(|[.., body]| serde_json::from_str::<Vec<Value>>(&body).unwrap()).collect();
    assert!(events.iter().all(|event| got.contains(event)), "{got:#?}");
}

#[test]
fn a_batch_that_is_too_large_is_split_and_only_an_event_that_never_fits_is_dropped() {
    let lab = Lab::new();
    let hook = Service::start(|post, kept| {
        if post.body.len() > 8000 {
            return ("413 Too Large", json!({}));
        }
        kept.push(post.body.clone());
        ("200 OK", json!({}))
    });
    let details = (0..200).map(|index| if index == 77 { "x".repeat(9000) } else { index.to_string() });
    let mut events = plant(&lab, details.map(|detail| denial(&detail)));
    events.remove(77);
    let gateway = serve(&lab, &hook.sink("webhook", "events = 'denied'"));
    await_metric(&gateway, "delivered_total", 199);
    await_all(&events, || hook.text());
    assert_eq!((metric(&gateway, "rejected_total"), metric(&gateway, "failures_total")), (1, 0));
    assert!(lab.read("serve.err").contains("will not take 1 of the events, from line 78"));
}

#[test]
fn splunk_loses_nothing_to_a_wrong_index_or_a_busy_server_and_skips_only_a_bad_event() {
    let (lab, posts) = (Lab::new(), AtomicUsize::new(0));
    let splunk = Service::start(move |post, kept| {
        assert_eq!(post.target(), "/services/collector/event");
        assert_eq!(post.header("authorization"), format!("Splunk {KEY}"));
        assert_eq!(
            post.header("x-splunk-request-channel").split('-').map(str::len).collect::<Vec<_>>(),
            [8, 4, 4, 4, 12]
        );
        assert!(post.body.len() < 1_000_000);
        match posts.fetch_add(1, SeqCst) {
            0 => {
                return ("400 Bad", json!({"text": "Incorrect index", "code": 7, "invalid-event-number": 0}));
            }
            1 => return ("503 Busy", json!({"text": "Server is busy", "code": 9})),
            _ => {}
        }
        for (index, line) in post.body.lines().enumerate() {
            let sent: Value = serde_json::from_str(line).unwrap();
            assert_eq!((&sent["index"], &sent["sourcetype"]), (&json!("agents"), &json!("egressd:json")));
            assert!(sent["host"].is_string() && (1e9..1e10).contains(&sent["time"].as_f64().unwrap()));
            if sent["event"]["detail"] == "bad" {
                return (
                    "400 Bad",
                    json!({"text": "Invalid data format", "code": 6, "invalid-event-number": index}),
                );
            }
            kept.push(sent["event"]["seq"].to_string());
        }
        ("200 OK", json!({"text": "Success", "code": 0}))
    });
    let long = "x".repeat(2000);
    plant(&lab, (1..=900).map(|seq| denial(if seq == 5 { "bad" } else { &long })));
    let gateway =
        serve(&lab, &splunk.sink("splunk", "credential = 'key'; index = 'agents'; events = 'denied'"));
    await_metric(&gateway, "delivered_total", 899);
    assert_eq!(
        splunk.kept(),
        (1..=900).filter(|seq| *seq != 5).map(|seq| seq.to_string()).collect::<Vec<_>>()
    );
    assert_eq!((metric(&gateway, "rejected_total"), metric(&gateway, "failures_total")), (1, 2));
}

#[test]
fn elasticsearch_gets_each_event_once_though_a_200_hides_failed_items() {
    let (lab, posts) = (Lab::new(), AtomicUsize::new(0));
    let elastic = Service::start(move |post, kept| {
        assert_eq!((post.target(), post.header("content-type")), ("/_bulk", "application/x-ndjson"));
        assert!(post.body.ends_with('\n'));
        let round = posts.fetch_add(1, SeqCst);
        if round == 0 {
            return ("429 Busy", json!({"error": {"type": "circuit_breaking_exception"}}));
        }
        let lines: Vec<Value> = post.body.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let items = lines.chunks(2).enumerate().map(|(index, pair)| {
            let (create, document) = (&pair[0]["create"], &pair[1]);
            assert_eq!(
                (&create["_index"], &create["_id"]),
                (&json!("logs-egressd-default"), &document["egressd"]["hash"])
            );
            assert!(document["@timestamp"].is_string() && document["event"]["type"] == json!(["denied"]));
            let id = create["_id"].as_str().unwrap().to_owned();
            let (status, error) = if document["egressd"]["detail"] == "bad" {
                (400, "document_parsing_exception")
            } else if kept.contains(&id) {
                (409, "version_conflict_engine_exception")
            } else if round == 1 && index % 2 == 1 {
                (429, "es_rejected_execution_exception")
            } else {
                kept.push(id);
                return json!({"create": {"status": 201}});
            };
            json!({"create": {"status": status, "error": {"type": error}}})
        });
        ("200 OK", json!({"errors": true, "items": items.collect::<Vec<_>>()}))
    });
    let events = plant(&lab, ["bad", "a", "b", "c", "d"].map(denial));
    let gateway = serve(&lab, &elastic.sink("elasticsearch", "events = 'denied'"));
    await_metric(&gateway, "delivered_total", 4);
    await_all(&events[1..], || elastic.text());
    assert_eq!((metric(&gateway, "rejected_total"), metric(&gateway, "failures_total")), (1, 2));
}

#[test]
fn otlp_is_retried_when_unavailable_and_never_after_a_partial_success() {
    let (lab, posts) = (Lab::new(), AtomicUsize::new(0));
    let collector = Service::start(move |post, kept| {
        assert_eq!((post.target(), post.header("content-type")), ("/v1/logs", "application/json"));
        if posts.fetch_add(1, SeqCst) == 0 {
            return ("503 Busy\r\nRetry-After: Fri, 01 Jan 2021 00:00:00 GMT", json!({}));
        }
        let logs = &serde_json::from_str::<Value>(&post.body).unwrap()["resourceLogs"][0];
        let name = json!([{"key": "service.name", "value": {"stringValue": "egressd"}}]);
        assert_eq!(logs["resource"]["attributes"], name);
        for record in logs["scopeLogs"][0]["logRecords"].as_array().unwrap() {
            assert_eq!(record["timeUnixNano"].as_str().unwrap().parse::<u64>().unwrap().ilog10(), 18);
            assert_eq!((&record["severityNumber"], &record["severityText"]), (&json!(13), &json!("WARN")));
            assert!(
                record["attributes"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .all(|pair| pair["value"]["stringValue"].is_string())
            );
            kept.push(record["body"]["stringValue"].as_str().unwrap().into());
        }
        ("200 OK", json!({"partialSuccess": {"rejectedLogRecords": "1", "errorMessage": "too old"}}))
    });
    let events = plant(&lab, ["a", "b", "c"].map(denial));
    let gateway = serve(&lab, &collector.sink("otlp", "events = 'denied'"));
    await_metric(&gateway, "delivered_total", 2);
    assert_eq!((metric(&gateway, "rejected_total"), metric(&gateway, "failures_total")), (1, 1));
    gateway.stop();
    assert_eq!(collector.kept(), events.iter().map(Value::to_string).collect::<Vec<_>>());
    assert!(lab.read("serve.err").contains("too old"));
}

/// It takes one message a second, of up to 4,000 characters.
pub fn slack() -> Service {
    let last = Mutex::new(None::<Instant>);
    Service::start(move |post, kept| {
        if last.lock().replace(Instant::now()).is_some_and(|last| last.elapsed() < Duration::from_secs(1)) {
            return ("429 Wait\r\nRetry-After: 1", json!("rate_limited"));
        }
        let message: Value = serde_json::from_str(&post.body).unwrap();
        let text = message["text"].as_str().unwrap();
        assert!(text.len() <= 4000 && message["mrkdwn"] == false && message["unfurl_links"] == false);
        kept.extend(text.lines().map(String::from));
        ("200 OK", json!("ok"))
    })
}

#[test]
fn slack_gets_only_alerts_at_its_own_pace_by_a_url_that_is_a_secret() {
    let (lab, slack) = (Lab::new(), slack());
    let long =
        |index| json!({"event": "alert", "alert": "spike", "detail": format!("{index} {}", "<".repeat(900))});
    plant(&lab, (0..15).map(long));
    lab.write("url", format!("{}/services/T0/B0/{KEY}", slack.url()));
    let gateway = serve(&lab, "kind = 'slack'; credential = 'url'; [credentials.url]; source.file = 'url'");
    await_metric(&gateway, "delivered_total", 15);
    for _ in 0..6 {
        gateway.curl("http://b.test/").refused("host_not_allowed");
    }
    eventually(|| slack.text().contains("alert repeated_blocks from 127.0.0.1"));
    assert!(slack.kept().iter().all(|line| line.contains("egressd alert ")), "{}", slack.text());
    assert_eq!(metric(&gateway, "failures_total"), 0);
}

#[test]
fn a_slow_service_is_not_sent_its_whole_backlog_again_after_a_crash() {
    let (lab, slack) = (Lab::new(), slack());
    plant(&lab, (0..40).map(|index| denial(&index.to_string())));
    let sink = slack.sink("slack", "events = 'denied'");
    let gateway = serve(&lab, &sink);
    eventually(|| slack.kept().len() >= 20);
    drop(gateway);
    let _gateway = serve(&lab, &sink);
    eventually(|| slack.kept().iter().collect::<BTreeSet<_>>().len() == 40);
    assert!(slack.kept().len() <= 50, "{}", slack.text());
}

#[test]
fn a_key_that_a_service_quotes_in_its_complaint_is_not_repeated() {
    let lab = Lab::new();
    let rude = Service::start(|post, _| ("401 No", json!([post.target(), post.header("authorization")])));
    lab.write("url", format!("{}/services/{KEY}", rude.url()));
    let sinks = [
        format!("kind = 'webhook'; url = '{}/in/{KEY}'", rude.url()),
        format!("kind = 'otlp'; url = '{}/?key={KEY}'", rude.url()),
        rude.sink("webhook", "credential = 'key'"),
        rude.sink("splunk", "credential = 'key'"),
        rude.sink("elasticsearch", "credential = 'key'"),
        "kind = 'slack'; credential = 'url'; [credentials.url]; source.file = 'url'".into(),
    ]
    .join("; [[sinks]]; ");
    with_sinks(&lab, &sinks);
    let tested =
        lab.cli(&format!("sinks test --config egressd.toml {}", lab.upstream_flags())).fails(1, "FAILED");
    assert_eq!(tested.out.matches("it answered 401").count(), 6, "{tested:#?}");

    let gateway = serve(&lab, &sinks);
    gateway.curl("http://b.test/").refused("host_not_allowed");
    eventually(|| lab.read("serve.err").matches("is failing: it answered 401").count() >= 5);
    let said =
        [tested.out, tested.err, gateway.admin("/metrics").body, json!(logged(&lab)).to_string()].concat();
    assert!(!said.contains(KEY), "{said}");
    lab.assert_never_written(KEY);
}

#[test]
fn nothing_is_dropped_while_a_service_refuses_everything() {
    for kind in ["webhook", "otlp", "splunk", "elasticsearch"] {
        let lab = Lab::new();
        let is_broken = Arc::new(AtomicBool::new(true));
        let refuses = is_broken.clone();
        let service = Service::start(move |post, kept| {
            let items =
                |item: Value| json!({"items": vec![json!({"create": item}); post.body.lines().count() / 2]});
            if !refuses.load(SeqCst) {
                kept.push(post.body.clone());
                return ("200 OK", items(json!({"status": 201})));
            }
            match kind {
                "webhook" => ("413 Too Large", json!({})),
                "elasticsearch" => ("200 OK", items(json!({"status": 201, "failure_store": "used"}))),
                _ => ("400 Bad", json!({"code": 6, "invalid-event-number": 0})),
            }
        });
        let events = plant(&lab, ["a", "b", "c"].map(denial));
        let sink = service.sink(kind, "credential = 'key'; events = 'denied'");
        let gateway = serve(&lab, &sink);
        eventually(|| metric(&gateway, "failures_total") > 0);
        gateway.stop();

        let gateway = serve(&lab, &sink);
        eventually(|| metric(&gateway, "failures_total") > 0);
        assert_eq!(metric(&gateway, "delivered_total"), 0, "{kind}");
        is_broken.store(false, SeqCst);
        await_metric(&gateway, "delivered_total", 3);
        await_all(&events, || service.text());
        assert_eq!(metric(&gateway, "rejected_total"), 0, "{kind}");
    }
}

#[test]
fn a_refused_last_event_is_given_up_once_a_later_one_is_taken() {
    let lab = Lab::new();
    let hook = Service::start(|post, _| {
        (if post.body.contains("never fits") { "413 Too Large" } else { "200 OK" }, json!({}))
    });
    plant(&lab, ["a", "never fits"].map(denial));
    let gateway = serve(&lab, &hook.sink("webhook", "events = 'denied'"));
    eventually(|| metric(&gateway, "failures_total") > 0);
    assert_eq!(metric(&gateway, "rejected_total"), 0);
    gateway.curl("http://b.test/").refused("host_not_allowed");
    await_metric(&gateway, "rejected_total", 1);
    assert_eq!(metric(&gateway, "delivered_total"), 2);
}

#[test]
fn splunk_has_a_batch_only_once_it_acknowledges_it() {
    let lab = Lab::new();
    let is_indexed = Arc::new(AtomicBool::new(false));
    let acknowledges = is_indexed.clone();
    let splunk = Service::start(move |post, channels| {
        channels.push(post.header("x-splunk-request-channel").into());
        if post.target() != "/services/collector/ack" {
            return ("200 OK", json!({"text": "Success", "code": 0, "ackId": 7}));
        }
        assert_eq!(post.body, r#"{"acks":[7]}"#);
        ("200 OK", json!({"acks": {"7": acknowledges.load(SeqCst)}}))
    });
    plant(&lab, [denial("a")]);
    let gateway = serve(&lab, &splunk.sink("splunk", "credential = 'key'; events = 'denied'"));
    eventually(|| splunk.kept().len() > 2);
    assert_eq!(metric(&gateway, "delivered_total"), 0);
    is_indexed.store(true, SeqCst);
    await_metric(&gateway, "delivered_total", 1);
    assert_eq!(splunk.kept().iter().collect::<BTreeSet<_>>().len(), 1);
}

#[test]
fn a_failed_test_of_a_sink_fails_into_a_closed_pipe_too() {
    let lab = Lab::new();
    let hook = Service::start(|_, _| ("401 No", json!({})));
    with_sinks(&lab, &hook.sink("webhook", "events = 'denied'"));
    let (_, closed) = std::io::pipe().unwrap();
    let status = lab.egressd("sinks test --config egressd.toml").stdout(closed).status().unwrap();
    assert_eq!(status.code(), Some(1));
}
