//! The Open Cybersecurity Schema Framework, 1.8.

use serde_json::{Value, json};

use super::format::{arguments, label, severity, summary};
use crate::audit::Record;

/// In the order of their activities' ids, from 1.
const METHODS: [&str; 9] = ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE", "PATCH"];
const OTHER: usize = 99;

pub fn of(record: &Record) -> Value {
    let (class, activity, mut event) = classify(record);
    let (action, disposition) = match record.verdict.as_deref() {
        Some("allow") => (1, 1),
        Some("deny") => (2, 2),
        Some("hold") => (3, 14),
        Some(_) => (3, 27),
        None if record.alert.is_some() => (3, 15),
        None => (3, 17),
    };
    let mut common = json!({
        "class_uid": class,
        "category_uid": class / 1000,
        "activity_id": activity,
        "type_uid": class * 100 + activity,
        "time": record.time.as_millisecond(),
        "severity_id": severity(record) + 1,
        "message": summary(record),
        "status_code": record.reason,
        "count": record.count,
        "action_id": action,
        "disposition_id": disposition,
        "is_alert": record.alert.is_some(),
        "firewall_rule": {"name": record.rule},
        "actor": {"user": {"name": record.actor}, "app_name": record.agent.as_deref().unwrap_or("egressd"), "session": {"uid": record.run}},
        "device": {"type_id": 1, "name": record.node.as_deref().unwrap_or("unknown")},
        "metadata": {
            "version": "1.8.0",
            "profiles": ["host", "security_control"],
            "product": {"name": "egressd", "vendor_name": "egressd", "version": env!("CARGO_PKG_VERSION")},
            "uid": record.hash,
            "correlation_uid": record.id,
            "event_code": record.event,
        },
    });
    common
        .as_object_mut()
        .zip(event.as_object_mut())
        .into_iter()
        .for_each(|(common, own)| common.append(own));
    common
}

/// The class, the activity, and the fields that only this class has.
fn classify(record: &Record) -> (usize, usize, Value) {
    let is_address = record.host.as_ref().is_some_and(|host| host.parse::<std::net::IpAddr>().is_ok());
    let address =
        record.address.map(|address| address.to_string()).or(record.host.clone().filter(|_| is_address));
    let source = json!({"name": record.agent.as_deref().unwrap_or("egressd"), "ip": record.client});
    let traffic = |mut more: Value| {
        more["src_endpoint"] = source.clone();
        more["dst_endpoint"] = json!({"hostname": record.host, "ip": address, "port": record.port.filter(|_| record.host.is_some())});
        more["traffic"] = json!({"bytes_out": record.bytes_out, "bytes_in": record.bytes_in});
        more["duration"] = json!(record.ms);
        more
    };
    match (&*record.event, &record.method) {
        (kind, method)
            if kind == "tool" || (matches!(kind, "done" | "review") && record.server.is_some()) =>
        {
            let api = json!({
                "operation": method.as_deref().unwrap_or(kind),
                "service": {"name": record.server},
                "request": record.id.as_ref().map(|id| json!({"uid": id, "data": arguments(record)})),
            });
            let resources =
                record.called().map(|(feature, name)| [json!({"type": feature.as_str(), "name": name})]);
            (
                6003,
                OTHER,
                json!({"src_endpoint": source, "api": api, "resources": resources, "duration": record.ms}),
            )
        }
        ("request" | "done", Some(method)) => {
            let known = METHODS.iter().position(|known| known == method);
            let url = json!({"hostname": record.host, "port": record.port, "path": record.path});
            let request = json!({"http_method": known.map(|_| method), "url": url, "uid": record.id});
            (
                4002,
                known.map_or(OTHER, |index| index + 1),
                traffic(json!({"http_request": request, "http_response": {"code": record.status}})),
            )
        }
        (kind, _) if kind == "dns" || (kind == "done" && record.qtype.is_some()) => {
            let query = record.host.as_ref().map(|host| json!({"hostname": host, "type": record.qtype}));
            (4003, if kind == "dns" { 1 } else { 2 }, json!({"src_endpoint": source, "query": query}))
        }
        (kind @ ("connect" | "request" | "done" | "bypass"), _) => {
            let activity = match record.verdict.as_deref() {
                Some("allow") => 1 + usize::from(kind == "done"),
                Some("deny") => 5,
                _ => 4,
            };
            (4001, activity, traffic(json!({})))
        }
        ("alert", _) => (
            2004,
            1,
            json!({"finding_info": {"uid": record.hash, "title": record.alert, "desc": record.detail}}),
        ),
        (kind @ ("run_start" | "run_end"), _) => (
            1007,
            1 + usize::from(kind == "run_end"),
            json!({"process": {"uid": record.run, "name": record.agent}, "exit_code": record.exit_code}),
        ),
        ("file", _) => {
            let change = ["created", "read", "modified", "deleted"]
                .iter()
                .position(|change| record.change.as_deref() == Some(change));
            let name = record.path.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or("unknown");
            (
                1001,
                change.map_or(OTHER, |index| index + 1),
                json!({"file": {"name": name, "path": record.path, "type_id": 0}}),
            )
        }
        _ => (6003, OTHER, json!({"src_endpoint": source, "api": {"operation": label(record)}})),
    }
}
