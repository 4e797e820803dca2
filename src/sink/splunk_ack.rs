//! Splunk's indexer acknowledgement. For a token that has it turned on, a 200 means only that a batch was received.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::Failure;
use super::http::{JSON, Poster, parsed, taken};
use crate::os;
use crate::service::Endpoint;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// A batch that is not indexed by then counts as lost, and is sent again.
const TIMEOUT: Duration = Duration::from_mins(2);
/// Splunk's code for "ACK is disabled".
const DISABLED: u64 = 14;

/// Acknowledgements are numbered within a channel, so each sender has its own.
pub struct Channel(String);

impl Channel {
    pub fn random() -> Self {
        let id = hex::encode(os::random::<16>());
        Self([&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-"))
    }

    pub fn headers(&self) -> Vec<(&'static str, String)> {
        vec![("x-splunk-request-channel", self.0.clone())]
    }

    /// Waits until the batch that got `answer` is indexed. It returns at once if the token has no acknowledgement.
    pub async fn await_indexing(
        &self,
        poster: &Poster,
        url: &Endpoint,
        answer: &Value,
    ) -> Result<(), Failure> {
        let Some(id) = answer["ackId"].as_u64().or(answer["ackID"].as_u64()) else { return Ok(()) };
        let url = ack_url(url);
        let deadline = Instant::now() + TIMEOUT;
        let mut pause = FIRST_PAUSE;
        while Instant::now() < deadline {
            tokio::time::sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 2);
            let question = json!({"acks": [id]}).to_string();
            let response = poster.post(&url, JSON, question, self.headers(), poster.login().await?).await?;
            if parsed(&response)["code"] == DISABLED || taken(response)?["acks"][id.to_string()] == true {
                return Ok(());
            }
        }
        Err(format!("it did not acknowledge a batch within {} seconds", TIMEOUT.as_secs()).into())
    }
}

/// Replaces whatever follows `/services/collector` in the path with `/ack`.
fn ack_url(events: &Endpoint) -> Endpoint {
    let path = events.target().split('?').next().unwrap_or_default();
    let ending = path.rsplit_once("/services/collector").map_or("", |(_, ending)| ending);
    let depth = ending.trim_end_matches('/').matches('/').count();
    events.join(&format!("{}/ack", "/..".repeat(depth)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acknowledgements_are_asked_for_beside_any_form_of_the_url() {
        for ending in ["", "/", "/event", "/event/1.0"] {
            let url = format!("https://splunk.test/hec/services/collector{ending}").parse().unwrap();
            assert_eq!(ack_url(&url).target(), "/hec/services/collector/ack");
        }
    }
}
