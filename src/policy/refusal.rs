//! Why something did not go through.

use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::Citation;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Refusal {
    pub reason: Reason,
    /// What happened and what to change. The agent reads it, and it quotes no path, query or header value.
    pub detail: String,
    /// The entry that decided, if one did.
    pub by: Option<Arc<Citation>>,
    /// In seconds.
    pub retry_after: Option<u32>,
    /// Whether a quiet deny entry expected it, so that it is logged and nothing more.
    pub is_quiet: bool,
}

/// The stable codes of refusals and failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    HostNotAllowed,
    HostDenied,
    PortNotAllowed,
    MethodNotAllowed,
    PathNotAllowed,
    EntryExpired,
    AddressNotAllowed,
    DohBlocked,
    NameMismatch,
    RedirectNotAllowed,
    ResponseTooLarge,
    UploadTooLarge,
    BudgetSpent,
    SecretFound,
    KeyNotAllowed,
    SensitiveRead,
    Unscannable,
    ReviewPending,
    ReviewDenied,
    RefNotAllowed,
    WriteNotAllowed,
    ToolNotAllowed,
    ProviderUrlNotAllowed,
    ProviderToolNotAllowed,
    AmbiguousRequest,
    AgentBlocked,
    BadRequest,
    AuthRequired,
    RateLimited,
    UpstreamFailed(Failure),
    AuditUnavailable,
    StoreUnavailable,
    CertificateRejected,
    ClientClosed,
    Bypass,
}

/// The step at which an allowed origin could not be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Failure {
    NoSuchName,
    NoAddress,
    Dns,
    DnsTimeout,
    Connect,
    ConnectTimeout,
    /// The upstream proxy.
    Parent,
    /// The source of a credential.
    Credential,
    Certificate,
    Tls,
    Http,
    ResponseTimeout,
    Interrupted,
}

impl Refusal {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), by: None, retry_after: None, is_quiet: false }
    }

    pub fn bad_request(fault: impl ToString) -> Self {
        Self::new(Reason::BadRequest, fault.to_string())
    }

    pub fn after_sensitive_read(target: &dyn std::fmt::Display) -> Self {
        let detail = format!(
            "this run has opened a sensitive input, so nothing more goes to {target}; its entry's `after_sensitive` can allow that"
        );
        Self::new(Reason::SensitiveRead, detail)
    }

    pub fn rate_limited(detail: String, wait: Duration) -> Self {
        Self { retry_after: Some(wait.as_secs_f64().ceil() as u32), ..Self::new(Reason::RateLimited, detail) }
    }

    pub fn upstream(failure: Failure, detail: impl Into<String>) -> Self {
        Self::new(Reason::UpstreamFailed(failure), detail)
    }

    pub fn by(self, citation: &Arc<Citation>) -> Self {
        Self { by: Some(citation.clone()), ..self }
    }
}

impl Reason {
    pub fn code(self) -> &'static str {
        match self {
            Self::HostNotAllowed => "host_not_allowed",
            Self::HostDenied => "host_denied",
            Self::PortNotAllowed => "port_not_allowed",
            Self::MethodNotAllowed => "method_not_allowed",
            Self::PathNotAllowed => "path_not_allowed",
            Self::EntryExpired => "entry_expired",
            Self::AddressNotAllowed => "address_not_allowed",
            Self::DohBlocked => "doh_blocked",
            Self::NameMismatch => "name_mismatch",
            Self::RedirectNotAllowed => "redirect_not_allowed",
            Self::ResponseTooLarge => "response_too_large",
            Self::UploadTooLarge => "upload_too_large",
            Self::BudgetSpent => "budget_spent",
            Self::SecretFound => "secret_found",
            Self::KeyNotAllowed => "key_not_allowed",
            Self::SensitiveRead => "sensitive_read",
            Self::Unscannable => "unscannable",
            Self::ReviewPending => "review_pending",
            Self::ReviewDenied => "review_denied",
            Self::RefNotAllowed => "ref_not_allowed",
            Self::WriteNotAllowed => "write_not_allowed",
            Self::ToolNotAllowed => "tool_not_allowed",
            Self::ProviderUrlNotAllowed => "provider_url_not_allowed",
            Self::ProviderToolNotAllowed => "provider_tool_not_allowed",
            Self::AmbiguousRequest => "ambiguous_request",
            Self::AgentBlocked => "agent_blocked",
            Self::BadRequest => "bad_request",
            Self::AuthRequired => "auth_required",
            Self::RateLimited => "rate_limited",
            Self::UpstreamFailed(_) => "upstream_failed",
            Self::AuditUnavailable => "audit_unavailable",
            Self::StoreUnavailable => "store_unavailable",
            Self::CertificateRejected => "certificate_rejected",
            Self::ClientClosed => "client_closed",
            Self::Bypass => "bypass",
        }
    }

    /// Something broke, as opposed to the gateway saying no.
    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Self::UpstreamFailed(_)
                | Self::AuditUnavailable
                | Self::StoreUnavailable
                | Self::CertificateRejected
                | Self::ClientClosed
        )
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code())
    }
}
