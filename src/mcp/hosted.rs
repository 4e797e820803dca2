//! `http://egressd.internal/mcp/NAME`: the config's stdio servers, each started for one agent and shared with no other.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{ALLOW, ORIGIN};
use http::{HeaderValue, Method, Request, StatusCode};
use hyper::body::Incoming;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::catalog::Catalog;
use super::guard::{Asker, Guard};
use super::http::{self as transport, Carrier, Posted, QUEUE, Response, SESSION};
use super::message::{self, LISTEN, METHOD_NOT_FOUND, Message, Order};
use super::pipes::ServerPipes;
use super::process::Process;
use crate::audit::Actor;
use crate::gate::{Client, Permit};
use crate::json::Json;
use crate::os;
use crate::policy::{Failure, MCP_PATH, OWN_NAME, Reason, Refusal, ToolServer};

/// For an agent and its children together.
const MAX_PER_AGENT: usize = 16;
const MAX_INSTANCES: usize = 256;
const MAX_IDLE: Duration = Duration::from_mins(30);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const MAX_CATALOGS: NonZeroUsize = NonZeroUsize::new(64).expect("it is not zero");

#[async_trait::async_trait]
pub trait Starter: Send + Sync {
    /// Starts it in a sandbox of its own, as `actor`. None if that failed, of which the operator has been told.
    async fn start(&self, server: Arc<ToolServer>, actor: Actor) -> Option<ServerPipes>;
}

/// What the tool gate keeps between requests.
pub struct Hub {
    starter: Box<dyn Starter>,
    instances: Mutex<Vec<Arc<Instance>>>,
    closed: CancellationToken,
    /// Of remote servers, by name and place.
    catalogs: Mutex<LruCache<String, Arc<Catalog>>>,
    pub(super) remote_calls: super::remote::Calls,
}

struct Instance {
    server: Arc<ToolServer>,
    holder: (Actor, Option<String>),
    payer: String,
    process: OnceCell<Option<Arc<Process>>>,
    state: Mutex<(Era, Instant)>,
    ended: CancellationToken,
}

/// A stdio server speaks one or the other, and has one session.
#[derive(Clone, PartialEq)]
enum Era {
    Unknown,
    Session(String),
    Stateless,
}

impl Hub {
    pub fn new(starter: impl Starter + 'static) -> Self {
        Self {
            starter: Box::new(starter),
            instances: Mutex::default(),
            closed: CancellationToken::new(),
            catalogs: LruCache::new(MAX_CATALOGS).into(),
            remote_calls: Default::default(),
        }
    }

    /// Ends every server, and starts no more.
    pub fn close(&self) {
        self.closed.cancel();
    }

    pub(super) fn catalog(&self, place: String) -> Arc<Catalog> {
        self.catalogs.lock().get_or_insert(place, Arc::default).clone()
    }

    pub async fn answer(
        &self,
        carrier: Arc<dyn Carrier>,
        permit: &Permit,
        request: Request<Incoming>,
    ) -> Result<Response, Refusal> {
        let ((head, body), client) = (request.into_parts(), permit.caller());
        let name = head.uri.path().strip_prefix(MCP_PATH).unwrap_or_default().trim_end_matches('/');
        let server = offered(&client, name).ok_or_else(|| {
            Refusal::new(
                Reason::ToolNotAllowed,
                format!("this agent has no such tool server; http://{OWN_NAME}/ lists those it has"),
            )
        })?;
        if head.headers.contains_key(ORIGIN) {
            return Err(Refusal::new(Reason::ToolNotAllowed, "a web page may not call tools"));
        }
        let guard = Guard { client, server: server.name.clone(), catalog: Arc::default() };
        let posted = match head.method {
            Method::POST => match transport::read(&guard, permit, &head, body).await? {
                Ok(posted) => Some(posted),
                Err(response) => return Ok(response),
            },
            _ => None,
        };
        let order = match &posted {
            Some(Posted { message: Message::Request(_, order), .. }) => Some(order),
            _ => None,
        };
        let session = head.headers.get(SESSION).map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
        if posted.is_none() && session.is_none() {
            let mut response = transport::empty(StatusCode::METHOD_NOT_ALLOWED);
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
            return Ok(response);
        }
        let Some(instance) = self.choose(&guard.client, server, session, order)? else {
            let refusal = Refusal::bad_request(
                "this session has ended, or its server has; begin anew with `initialize`",
            );
            let mut response = transport::accepted(Err(permit.refuse(refusal)));
            *response.status_mut() = StatusCode::NOT_FOUND;
            return Ok(response);
        };
        let process = self.process(&instance, guard).await;
        Ok(match (posted, process) {
            (Some(Posted { message: Message::Request(id, _), .. }), Err(refusal)) => {
                let error = message::error(&permit.refuse(refusal));
                transport::json(StatusCode::OK, &Message::Response(id, Err(error)).into_json())
            }
            (_, Err(refusal)) => return Err(refusal),
            (Some(Posted { message: Message::Request(id, order), room }), Ok(process)) => {
                serve(&instance, process, carrier, (id, order), (permit.clone(), room)).await?
            }
            (Some(Posted { message: Message::Notification(order), .. }), Ok(process)) => {
                transport::accepted(process.notify(order).await)
            }
            (Some(Posted { message: Message::Response(id, answer), .. }), Ok(process)) => {
                transport::accepted(process.reply(id, answer).await)
            }
            (None, Ok(_)) if head.method == Method::DELETE => {
                instance.ended.cancel();
                transport::empty(StatusCode::OK)
            }
            (None, Ok(process)) => {
                let (outlet, messages) = mpsc::channel(QUEUE);
                process.listen(Some(outlet));
                transport::events(None, messages, None, transport::parting(carrier, true))
            }
        })
    }

    /// None if the message needs one that is running, and there is none.
    fn choose(
        &self,
        client: &Client,
        server: Arc<ToolServer>,
        session: Option<String>,
        order: Option<&Order>,
    ) -> Result<Option<Arc<Instance>>, Refusal> {
        let (holder, payer, instances) =
            (client.identity().holder(), client.identity().payer(), &mut *self.instances.lock());
        instances.retain(|instance| !instance.has_ended());
        let (begins, is_stateless) = (
            order.is_some_and(|order| order.method == "initialize"),
            order.and_then(Order::revision).is_some(),
        );
        let session = session.filter(|_| !begins && !is_stateless);
        let fits = |era: &Era| match (era, &session) {
            (Era::Session(own), Some(id)) => own == id,
            (_, Some(_)) => false,
            (Era::Unknown, None) => true,
            (Era::Stateless, None) => !begins,
            (Era::Session(_), None) => !begins && !is_stateless,
        };
        let found = instances
            .iter()
            .rev()
            .find(|its| its.holder == holder && its.server == server && fits(&its.state.lock().0));
        let instance = match found.cloned() {
            Some(instance) => instance,
            None if session.is_some() || order.is_none() => return Ok(None),
            None => {
                make_room(instances, payer)?;
                client.charge_for_call()?;
                let (process, state, ended) =
                    (OnceCell::new(), (Era::Unknown, Instant::now()).into(), self.closed.child_token());
                let instance =
                    Arc::new(Instance { server, holder, payer: payer.into(), process, state, ended });
                tokio::spawn(instance.clone().look_after(client.twin()));
                instances.push_mut(instance).clone()
            }
        };
        let (era, used) = &mut *instance.state.lock();
        *used = Instant::now();
        if begins {
            *era = Era::Session(hex::encode(os::random::<16>()));
        }
        Ok(Some(instance.clone()))
    }

    async fn process(&self, instance: &Instance, guard: Guard) -> Result<Arc<Process>, Refusal> {
        let Instance { server, holder: (actor, _), payer, .. } = instance;
        let start = || async {
            let agent = format!("{payer}/mcp-{}", server.name).into();
            let starting =
                self.starter.start(server.clone(), Actor { agent, run: None, client: None, ..actor.clone() });
            let pipes = instance.ended.run_until_cancelled(starting).await??;
            Some(Process::start(guard, pipes, instance.ended.clone()))
        };
        instance.process.get_or_init(start).await.clone().ok_or_else(|| {
            instance.ended.cancel();
            let detail = format!(
                "tool server {} could not be started; the gateway's standard error says why",
                server.name
            );
            Refusal::upstream(Failure::Connect, detail)
        })
    }
}

impl Instance {
    fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// Since when, if nothing is in flight.
    fn idle_since(&self) -> Option<Instant> {
        let is_idle = self.process.get().and_then(Option::as_ref).is_none_or(|process| process.is_idle());
        is_idle.then(|| self.state.lock().1)
    }

    /// Ends it once it is not used, not granted, or no longer what the config says.
    async fn look_after(self: Arc<Self>, client: Client) {
        while self.ended.run_until_cancelled(tokio::time::sleep(LOOK_EVERY)).await.is_some() {
            let is_wanted = self.idle_since().is_none_or(|since| since.elapsed() < MAX_IDLE);
            if !is_wanted
                || client.check_standing().is_err()
                || offered(&client, &self.server.name).as_ref() != Some(&self.server)
            {
                self.ended.cancel();
            }
        }
    }
}

fn offered(client: &Client, name: &str) -> Option<Arc<ToolServer>> {
    let profile = client.profile().ok()?;
    client.gate().policy().servers.get(name).filter(|server| server.is_offered_to(&profile)).cloned()
}

/// Clients often leave without ending their session, so an agent's longest idle server makes way for its next.
fn make_room(instances: &[Arc<Instance>], payer: &str) -> Result<(), Refusal> {
    let own = || instances.iter().filter(|instance| instance.payer == payer);
    if own().count() < MAX_PER_AGENT && instances.len() < MAX_INSTANCES {
        return Ok(());
    }
    let idle =
        own().filter_map(|instance| Some((instance.idle_since()?, instance))).min_by_key(|(since, _)| *since);
    idle.map(|(_, instance)| instance.ended.cancel()).ok_or_else(|| {
        let detail =
            format!("an agent can have {MAX_PER_AGENT} tool servers running, and a gateway {MAX_INSTANCES}");
        Refusal::rate_limited(detail, Duration::from_secs(10))
    })
}

/// With one JSON object, unless something comes before the answer. `kept` lives for as long as the call does.
async fn serve(
    instance: &Instance,
    process: Arc<Process>,
    carrier: Arc<dyn Carrier>,
    (id, order): (Json, Order),
    kept: impl Send + 'static,
) -> Result<Response, Refusal> {
    let (begins, is_stateless, is_endless) =
        (order.method == "initialize", order.revision().is_some(), order.method == LISTEN);
    let ((outlet, mut messages), connection) = (mpsc::channel(QUEUE), carrier.clone());
    let work = AbortOnDropHandle::new(tokio::spawn(async move {
        let has_left = || connection.has_hung_up() || connection.is_draining();
        process.serve(id, order, &outlet, Asker { turn: None, has_left: &has_left }).await;
        drop(kept);
    }));
    let first = tokio::select! {
        first = messages.recv() => first,
        () = transport::parting(carrier.clone(), is_endless) => return Err(Refusal::new(Reason::ClientClosed, "the client left before its answer")),
    };
    let Some(first) = first else { return Ok(transport::empty(StatusCode::ACCEPTED)) };
    let has_failed = first.get("error").is_some();
    let mut response = match first.get("method") {
        Some(_) => {
            transport::events(Some(first), messages, Some(work), transport::parting(carrier, is_endless))
        }
        None => transport::json(if is_stateless { status_of(&first) } else { StatusCode::OK }, &first),
    };
    match &mut instance.state.lock().0 {
        era if begins && has_failed => *era = Era::Unknown,
        Era::Session(id) if begins => response
            .headers_mut()
            .extend(id.parse().ok().map(|id| (http::HeaderName::from_static(SESSION), id))),
        era @ Era::Unknown if is_stateless && !has_failed => *era = Era::Stateless,
        _ => {}
    }
    Ok(response)
}

/// Since 2026-07-28, some errors have a status of their own.
fn status_of(answer: &Json) -> StatusCode {
    match answer.at(&["error", "code"]).and_then(|code| code.to_string().parse().ok()) {
        Some(METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(-32022..=-32020) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn in_a_full_gateway_only_an_agents_own_server_makes_way() {
        let config = testing::load(&[("egressd.toml", b"[mcp.demo]\ncommand = ['/bin/true']")]).unwrap();
        let instance = |number: usize| Instance {
            server: config.policy.servers.get("demo").unwrap().clone(),
            holder: (Actor { agent: "".into(), run: None, session: None, client: None }, None),
            payer: number.to_string(),
            process: OnceCell::new(),
            state: (Era::Unknown, Instant::now()).into(),
            ended: CancellationToken::new(),
        };
        let all: Vec<_> = (0..256).map(instance).map(Arc::new).collect();
        assert_eq!([255, 256].map(|count| make_room(&all[..count], "new").is_ok()), [true, false]);
        assert!(make_room(&all, "7").is_ok());
        assert!(all.iter().all(|instance| instance.has_ended() == (instance.payer == "7")));
    }
}
