//! The services that take batches over HTTP, each with its own way of saying no.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST, RETRY_AFTER};
use http::{Request, Response, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::format::{Format, severity};
use super::splunk_ack::Channel;
use super::{Failure, Rejected, Settings};
use crate::audit::Record;
use crate::credential::{Loan, Supply, Vault};
use crate::os;
use crate::service::{self, Client, Endpoint};

pub const JSON: &str = "application/json";
const MAX_QUOTED: usize = 200;
/// Elasticsearch has an error of its own for each event.
const MAX_ANSWER: usize = 16 << 20;
/// A shorter part of a URL is no key.
const MIN_KEY: usize = 6;
/// Splunk's codes for an event that it cannot take. It answers 400 to a wrong token or index too.
const SPLUNK_BAD_EVENT: [u64; 4] = [6, 12, 13, 15];

pub struct Poster {
    client: Client,
    credential: Option<Arc<Supply>>,
    signing_key: Option<Arc<Supply>>,
    splunk_channel: Channel,
}

impl Poster {
    pub fn new(settings: &Settings, outside: &service::Settings) -> Self {
        let [credential, signing_key] = [&settings.credential, &settings.signing_key].map(|credential| {
            let credential = credential.as_ref()?;
            Vault::new(vec![credential.clone()], outside, &Vault::default()).get(&credential.name).cloned()
        });
        Self {
            client: Client::new(outside.clone()),
            credential,
            signing_key,
            splunk_channel: Channel::random(),
        }
    }

    /// Signed as Standard Webhooks has it.
    pub async fn webhook(
        &self,
        url: &Endpoint,
        format: Format,
        batch: &[Record],
    ) -> Result<Rejected, Failure> {
        let (kind, body) = match format {
            Format::Cef => ("text/plain; charset=utf-8", format.lines(batch)),
            _ => (
                JSON,
                format!(
                    "[\n{}\n]\n",
                    batch.iter().map(|record| format.render(record)).collect::<Vec<_>>().join(",\n")
                ),
            ),
        };
        let hashes: String = batch.iter().flat_map(|record| record.hash.as_deref()).collect();
        let (id, time) =
            (os::sha256(hashes.as_bytes())[..32].to_owned(), Timestamp::now().as_second().to_string());
        let mut headers = vec![("webhook-id", id.clone()), ("webhook-timestamp", time.clone())];
        if let Some(key) = &self.signing_key {
            let loan = key.borrow().await?;
            let secret = loan.secret().expose();
            let decoded =
                secret.strip_prefix("whsec_").and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
            let key = hmac::Key::new(hmac::HMAC_SHA256, decoded.as_deref().unwrap_or(secret.as_bytes()));
            let signature = hmac::sign(&key, format!("{id}.{time}.{body}").as_bytes());
            headers.push(("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature))));
        }
        taken(self.post(url, kind, body, headers, self.login().await?).await?).map(|_| Vec::new())
    }

    pub async fn splunk(
        &self,
        url: &Endpoint,
        index: Option<&str>,
        format: Format,
        batch: &[Record],
    ) -> Result<Rejected, Failure> {
        let (index, kind) =
            (index.map(|index| format!(r#""index":{},"#, json!(index))).unwrap_or_default(), format.name());
        let envelope = |record: &Record| {
            let (time, host, event) =
                (record.time.as_millisecond(), json!(record.node), format.as_json(record));
            let time = format_args!("{}.{:03}", time / 1000, time % 1000);
            format!(
                r#"{{"time":{time},"host":{host},"source":"egressd","sourcetype":"egressd:{kind}",{index}"event":{event}}}"#
            ) + "\n"
        };
        // A token with acknowledgement turned on takes nothing without a channel.
        let channel = self.splunk_channel.headers();
        let response =
            self.post(url, JSON, batch.iter().map(envelope).collect(), channel, self.login().await?).await?;
        let answer = parsed(&response);
        self.splunk_channel.await_indexing(self, url, &answer).await?;
        if response.status() == StatusCode::BAD_REQUEST
            && answer["code"].as_u64().is_some_and(|code| SPLUNK_BAD_EVENT.contains(&code))
        {
            return Err(Failure::Refused(
                complaint(&response),
                answer["invalid-event-number"].as_u64().map(|index| index as usize),
            ));
        }
        taken(response).map(|_| Vec::new())
    }

    pub async fn elasticsearch(
        &self,
        url: &Endpoint,
        index: &str,
        format: Format,
        batch: &[Record],
    ) -> Result<Rejected, Failure> {
        let item = |record: &Record| {
            let document = match format {
                Format::Ecs => format.render(record).into_owned(),
                Format::Cef => {
                    json!({"@timestamp": record.time, "message": format.render(record)}).to_string()
                }
                // A data stream takes nothing without it.
                _ => format!(r#"{{"@timestamp":"{}",{}"#, record.time, &format.render(record)[1..]),
            };
            format!("{}\n{document}\n", json!({"create": {"_index": index, "_id": record.hash}}))
        };
        let body = batch.iter().map(item).collect();
        let answer =
            taken(self.post(url, "application/x-ndjson", body, Vec::new(), self.login().await?).await?)?;
        let items = answer["items"].as_array().filter(|items| items.len() == batch.len());
        let mut rejected = Vec::new();
        for (index, item) in
            items.ok_or(format!("{url} did not answer as the bulk API does"))?.iter().enumerate()
        {
            let (status, error) = (item["create"]["status"].as_u64(), &item["create"]["error"]);
            let why =
                || format!("{} for an item: {:.MAX_QUOTED$}", item["create"]["status"], error.to_string());
            let is_about_the_document =
                error["type"].as_str().is_some_and(|kind| kind.contains("pars") || kind.contains("mapping"));
            match status {
                Some(200..300) if item["create"]["failure_store"] == "used" => {
                    rejected.push((
                        index,
                        "it went to the data stream's failure store, and is not indexed".into(),
                    ));
                }
                // With 409, it has that one already.
                Some(200..300 | 409) => {}
                Some(400) if is_about_the_document => rejected.push((index, why())),
                _ => return Err(why().into()),
            }
        }
        Ok(rejected)
    }

    /// OTLP/HTTP in JSON.
    pub async fn otlp(&self, url: &Endpoint, format: Format, batch: &[Record]) -> Result<Rejected, Failure> {
        let text = |key: &str, value: Option<&str>| {
            Some(format!(r#"{{"key":"{key}","value":{{"stringValue":{}}}}}"#, json!(value?)))
        };
        let log_record = |record: &Record| {
            let attributes = [
                text("log.record.uid", record.hash.as_deref()),
                text("host.name", record.node.as_deref()),
                text("egressd.agent", record.agent.as_deref()),
                text("egressd.verdict", record.verdict.as_deref()),
                text("server.address", record.host.as_deref()),
            ];
            let (number, word) = [(9, "INFO"), (10, "INFO2"), (13, "WARN"), (17, "ERROR")][severity(record)];
            format!(
                r#"{{"timeUnixNano":"{}","severityNumber":{number},"severityText":"{word}","eventName":{},"body":{{"stringValue":{}}},"attributes":[{}]}}"#,
                record.time.as_nanosecond(),
                json!(format!("egressd.{}", record.event)),
                json!(format.render(record)),
                attributes.into_iter().flatten().collect::<Vec<_>>().join(",")
            )
        };
        let body = format!(
            r#"{{"resourceLogs":[{{"resource":{{"attributes":[{}]}},"scopeLogs":[{{"scope":{{"name":"egressd"}},"logRecords":[{}]}}]}}]}}"#,
            text("service.name", Some("egressd")).unwrap_or_default(),
            batch.iter().map(log_record).collect::<Vec<_>>().join(",")
        );
        let response = self.post(url, JSON, body, Vec::new(), self.login().await?).await?;
        if response.status() == StatusCode::BAD_REQUEST {
            return Err(Failure::Refused(complaint(&response), None));
        }
        // It says how many it has dropped, but not which, and they must not be sent again.
        let partial = &taken(response)?["partialSuccess"];
        let count = &partial["rejectedLogRecords"];
        let count = count.as_u64().or_else(|| count.as_str()?.parse().ok()).unwrap_or(0) as usize;
        Ok(vec![(0, format!("{:.MAX_QUOTED$}", partial["errorMessage"].to_string())); count.min(batch.len())])
    }

    pub async fn login(&self) -> Result<Option<Arc<Loan>>, String> {
        let Some(credential) = &self.credential else { return Ok(None) };
        credential.borrow().await.map(Some)
    }

    pub async fn post(
        &self,
        url: &Endpoint,
        kind: &str,
        body: String,
        headers: Vec<(&str, String)>,
        login: Option<Arc<Loan>>,
    ) -> Result<Response<Bytes>, String> {
        let request = Request::post(url.target()).header(HOST, url.authority()).header(CONTENT_TYPE, kind);
        let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let (mut head, body) =
            request.body(Bytes::from(body)).map_err(|error| error.to_string())?.into_parts();
        login.iter().try_for_each(|login| login.apply(&mut head, Some(&body)))?;
        let response = self.client.send_for(url, Request::from_parts(head, body), MAX_ANSWER).await?;
        // A service may quote the request in its complaint, with the login or a key that is in the URL.
        let (shown, has_failed) = (url.to_string(), !response.status().is_success());
        let hidden = url.target().split(['/', '?', '&', '=']);
        let hidden = hidden.filter(|part| has_failed && part.len() >= MIN_KEY && !shown.contains(part));
        Ok(response.map(|answer| {
            let mut answer = Vec::from(answer);
            login.iter().for_each(|login| login.needles().mask(&mut answer));
            for part in hidden {
                for start in memchr::memmem::find_iter(&answer.clone(), part) {
                    answer[start..start + part.len()].fill(b'*');
                }
            }
            answer.into()
        }))
    }
}

/// Whatever else is wrong, such as a login or a path, can be put right, and nothing is dropped for it.
pub fn taken(response: Response<Bytes>) -> Result<Value, Failure> {
    let wait = response.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()).and_then(|wait| {
        let until = || {
            Duration::try_from(
                Timestamp::now().duration_until(jiff::fmt::rfc2822::parse(wait).ok()?.timestamp()),
            )
            .ok()
        };
        wait.trim().parse().ok().map(Duration::from_secs).or_else(until)
    });
    match response.status() {
        status if status.is_success() => Ok(parsed(&response)),
        StatusCode::PAYLOAD_TOO_LARGE => Err(Failure::Refused(complaint(&response), None)),
        _ => Err(Failure::Unavailable(complaint(&response), wait)),
    }
}

pub fn complaint(response: &Response<Bytes>) -> String {
    let words = response.body().trim_ascii();
    format!("it answered {} {}", response.status(), words[..words.len().min(MAX_QUOTED)].escape_ascii())
        .replace("\\\"", "\"")
        .trim_end()
        .into()
}

pub fn parsed(response: &Response<Bytes>) -> Value {
    serde_json::from_slice(response.body()).unwrap_or_default()
}
