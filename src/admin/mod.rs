//! The admin port: health, metrics, the API and the console.

mod api;
mod console;
mod deeds;
mod digest;
mod failed_logins;
mod guard;
mod metrics;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use api::Api;
pub use console::PATH as CONSOLE_PATH;
pub use deeds::{Person, Undone, agent_name};
pub use metrics::Metrics;

use crate::gate::Gate;
use crate::os::Places;
use crate::sink::Statuses;
use api::{Call, Fault};

pub const API_PATH: &str = "/api/v1/";
const MAX_CONNECTIONS: usize = 256;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";
const SIGNPOST: &str =
    r#"<!doctype html><meta http-equiv="refresh" content="0; url=console/"><a href="console/">Log in</a>"#;

pub struct Admin {
    pub gate: Arc<Gate>,
    pub api: Api,
    pub metrics: Arc<Metrics>,
    pub sinks: Statuses,
    pub hosts: Vec<String>,
    pub draining: CancellationToken,
}

/// A status, a type and a body.
type Answer = (StatusCode, &'static str, String);

impl Admin {
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let slots = Places::new(MAX_CONNECTIONS);
        loop {
            let Ok((stream, from)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Ok(slot) = slots.take(from.ip()) else { continue };
            let admin = self.clone();
            tokio::spawn(async move {
                let service = service_fn(|request| {
                    let admin = admin.clone();
                    async move {
                        Ok::<_, Infallible>(respond(
                            admin.answer(request, from.ip().to_canonical()).await.unwrap_or_else(problem),
                        ))
                    }
                });
                let mut builder = Builder::new();
                builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(16 << 10);
                let _ = builder.serve_connection(TokioIo::new(stream), service).await;
                drop(slot);
            });
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>, client: IpAddr) -> Result<Answer, Fault> {
        let (method, path) = (request.method().clone(), request.uri().path().to_owned());
        let is_read = method == Method::GET || method == Method::HEAD;
        if let Some(answer) = self.probe(&path) {
            return if is_read {
                Ok(answer)
            } else {
                Err(Fault(StatusCode::METHOD_NOT_ALLOWED, "use GET".into()))
            };
        }
        guard::check_site(request.headers(), &self.hosts)?;
        if let Some((kind, text)) =
            path.strip_prefix(CONSOLE_PATH).and_then(console::file).filter(|_| is_read)
        {
            return Ok((StatusCode::OK, kind, text.into()));
        } else if path == "/" || path == "/console" {
            return Ok((StatusCode::UNAUTHORIZED, "text/html", SIGNPOST.into()));
        }
        let route = path
            .strip_prefix(API_PATH)
            .ok_or(Fault(StatusCode::NOT_FOUND, "there is no such page".into()))?
            .to_owned();
        let login = guard::log_in(request.headers(), &self.gate.roster).inspect_err(|_| {
            if request.headers().contains_key(AUTHORIZATION) {
                self.api.failed_logins.note(client);
            }
        })?;
        let parameters = guard::parameters(request).await?;
        let call = move || {
            self.api.answer(&Call { login: &login, client, method: &method, path: &route, parameters })
        };
        let reply = tokio::task::spawn_blocking(call)
            .await
            .map_err(|error| Fault(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
        Ok((StatusCode::OK, "application/json", format!("{}\n", reply?)))
    }

    fn probe(&self, path: &str) -> Option<Answer> {
        let unready =
            |why: &dyn std::fmt::Display| (StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{why}\n"));
        Some(match (path, self.gate.log().health()) {
            ("/readyz", _) if self.draining.is_cancelled() => unready(&"stopping"),
            ("/readyz", Err(error)) => unready(&error),
            ("/readyz", _) if !self.gate.roster.is_readable() => {
                unready(&"the blocks or the revocations cannot be read, from their files or from the store")
            }
            ("/readyz" | "/healthz", _) => (StatusCode::OK, TEXT, "ok\n".into()),
            ("/metrics", health) => {
                let store_up = self.gate.roster.store.as_ref().is_none_or(|store| store.is_up());
                (
                    StatusCode::OK,
                    prometheus::TEXT_FORMAT,
                    self.metrics.render(health.is_ok(), store_up, &self.sinks),
                )
            }
            _ => return None,
        })
    }
}

fn problem(Fault(status, detail): Fault) -> Answer {
    (
        status,
        "application/problem+json",
        format!(
            "{}\n",
            json!({"title": status.canonical_reason(), "status": status.as_u16(), "detail": detail})
        ),
    )
}

fn respond((status, kind, body): Answer) -> Response<String> {
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, console::POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    let challenge =
        (status == StatusCode::UNAUTHORIZED).then_some((WWW_AUTHENTICATE, "Bearer realm=\"egressd\""));
    let response = headers
        .into_iter()
        .chain(challenge)
        .fold(Response::builder(), |response, (name, value)| response.header(name, value));
    response.status(status).body(body).expect("the headers are constants")
}
