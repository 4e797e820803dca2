//! How long a body that must be had whole may be silent.

use std::time::Duration;

use crate::policy::Refusal;

pub async fn unless_stalled<T>(next: impl Future<Output = T>) -> Result<T, Refusal> {
    let stalled = |_| Refusal::bad_request("the request's body stalled for 60 seconds");
    tokio::time::timeout(Duration::from_secs(60), next).await.map_err(stalled)
}
