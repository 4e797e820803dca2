//! A stdio server: what is in flight to it, and whom each of its messages is for.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::MAX_FROM_SERVER;
use super::catalog::Askable;
use super::guard::{Asker, Guard};
use super::lines::Line;
use super::message::{self, Answer, CANCELLED, LISTEN, Message, Order};
use super::pipes::{Pipes, ServerPipes, write_lines};
use crate::audit::Id;
use crate::gate::Refused;
use crate::json::Json;
use crate::policy::{Reason, Refusal, ToolGrant};

/// Each way.
const MAX_IN_FLIGHT: usize = 64;
const FOR_ROOM: Duration = Duration::from_secs(2);
const QUEUE: usize = 32;
/// How long calls may still take after a line that looks like an answer, but cannot be read and names no call.
const AFTER_JUNK: Duration = Duration::from_secs(5);
/// Far from the numbers that a server gives its own requests.
const FIRST_NUMBER: i64 = 1_000_000;

/// Where messages for a client go.
pub type Outlet = mpsc::Sender<Json>;
type Outcome = Result<Answer, Refusal>;

pub struct Process {
    pub guard: Guard,
    /// Fires when its output has ended, or it is no longer wanted.
    pub ended: CancellationToken,
    run: Id,
    input: mpsc::Sender<Json>,
    state: Mutex<State>,
    junk: Notify,
    for_calls: Semaphore,
    for_questions: Arc<Semaphore>,
}

#[derive(Default)]
struct State {
    count: i64,
    flights: BTreeMap<i64, Waiting>,
    /// For what belongs to no request.
    listener: Option<Outlet>,
    /// The ids of the server's requests that the client has yet to answer. None once it never will.
    questions: Option<HashSet<Json>>,
}

struct Waiting {
    /// These two are the client's.
    id: Json,
    progress_token: Option<Json>,
    is_subscription: bool,
    outlet: Option<Outlet>,
    answer: Option<oneshot::Sender<Outcome>>,
    cancelled: CancellationToken,
}

/// One request. Dropping it before its answer tells the server to stop.
struct Flight<'a> {
    process: &'a Process,
    number: i64,
    answer: oneshot::Receiver<Outcome>,
    is_under_way: bool,
}

impl Process {
    pub fn start(
        guard: Guard,
        ServerPipes { pipes: Pipes { mut from, to }, run, dismissal }: ServerPipes,
        ended: CancellationToken,
    ) -> Arc<Self> {
        let (input, mut queued) = mpsc::channel(QUEUE);
        let process = Arc::new(Self {
            guard,
            ended: ended.clone(),
            run,
            input,
            state: State { questions: Some(HashSet::new()), ..State::default() }.into(),
            junk: Notify::new(),
            for_calls: Semaphore::new(MAX_IN_FLIGHT),
            for_questions: Semaphore::new(MAX_IN_FLIGHT).into(),
        });
        tokio::spawn(async move {
            // What is queued goes first, if the server is reading.
            tokio::select! {
                biased;
                () = write_lines(to, &mut queued) => ended.cancelled().await,
                () = ended.cancelled() => {}
            }
            drop(dismissal);
        });
        let reading = process.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = Line::read(&mut from, MAX_FROM_SERVER).await {
                reading.ended.run_until_cancelled(reading.take_line(line)).await;
            }
            reading.ended.cancel();
            reading.state.lock().listener = None;
        });
        process
    }

    /// It takes the place of an earlier one.
    pub fn listen(&self, outlet: Option<Outlet>) {
        self.state.lock().listener = outlet;
    }

    pub fn is_idle(&self) -> bool {
        self.for_calls.available_permits() == MAX_IN_FLIGHT
    }

    /// Sends the outlet all that belongs to the request, and last its answer, unless the client cancels it.
    pub async fn serve(&self, id: Json, mut order: Order, outlet: &Outlet, mut asker: Asker<'_>) {
        // Not for long, as the client's cancellations and replies may be waiting behind it.
        let Ok(Ok(_room)) = timeout(FOR_ROOM, self.for_calls.acquire()).await else {
            let refusal =
                Refusal::rate_limited(format!("{MAX_IN_FLIGHT} requests are in flight already"), FOR_ROOM);
            let error = message::error(&self.guard.refuse(None, refusal).await);
            return drop(outlet.send(Message::Response(id, Err(error)).into_json()).await);
        };
        let cancelled = CancellationToken::new();
        let mut flight = self.open(id.clone(), &order, Some(outlet.clone()), cancelled.clone());
        let answering = async {
            let pass = self.guard.admit(&mut order, self, &mut asker).await?;
            let outcome = tokio::select! {
                biased;
                outcome = flight.fly(order, asker.turn.take()) => outcome,
                refusal = pass.interruption() => Err(refusal),
            };
            self.guard.conclude(&pass, outcome).await
        };
        let answer = cancelled.run_until_cancelled(answering).await;
        drop(flight);
        if let Some(mut answer) = answer {
            answer.iter_mut().filter_map(message::subscription).for_each(|named| *named = id.clone());
            let _ = outlet.send(Message::Response(id, answer).into_json()).await;
        }
    }

    pub async fn notify(&self, mut order: Order) -> Result<(), Refused> {
        self.guard.admit_notification(&mut order).await?;
        if order.method == CANCELLED {
            let id = order.params.get("requestId");
            self.cancel(|flight| Some(&flight.id) == id);
        } else {
            self.send(Message::Notification(order)).await;
        }
        Ok(())
    }

    /// Takes the client's answer to a request of the server's.
    pub async fn reply(&self, id: Json, answer: Answer) -> Result<(), Refused> {
        if !self.close_question(&id) {
            return Err(self
                .guard
                .refuse(None, Refusal::bad_request("this answers no request of the server's"))
                .await);
        }
        let (Ok(body) | Err(body)) = &answer;
        let screened = self.guard.screen(None, body).await;
        self.send(Message::Response(id, screened.as_ref().map_err(message::error).and(answer))).await;
        screened
    }

    /// Whether the server was waiting for the client to answer it.
    pub fn close_question(&self, id: &Json) -> bool {
        self.state.lock().questions.as_mut().is_some_and(|open| open.remove(id))
    }

    /// For a client that will send no more: nothing may wait for it to.
    pub async fn part_with_client(&self) {
        self.cancel(|flight| flight.is_subscription);
        let open = self.state.lock().questions.take();
        for id in open.into_iter().flatten() {
            self.send(Message::Response(id, Err(self.unreachable().await))).await;
        }
    }

    pub async fn send(&self, message: Message) {
        let _ = timeout(ToolGrant::USUAL_TIMEOUT, self.input.send(message.into_json())).await;
    }

    fn cancel(&self, is_meant: impl Fn(&Waiting) -> bool) {
        self.state
            .lock()
            .flights
            .values()
            .filter(|flight| is_meant(flight))
            .for_each(|flight| flight.cancelled.cancel());
    }

    fn open(
        &self,
        id: Json,
        order: &Order,
        outlet: Option<Outlet>,
        cancelled: CancellationToken,
    ) -> Flight<'_> {
        let (state, (sender, answer)) = (&mut *self.state.lock(), oneshot::channel());
        let progress_token = order.params.at(&["_meta", "progressToken"]).cloned();
        state.count += 1;
        let (number, is_subscription) = (FIRST_NUMBER + state.count, order.method == LISTEN);
        state.flights.insert(
            number,
            Waiting { id, progress_token, is_subscription, outlet, answer: Some(sender), cancelled },
        );
        Flight { process: self, number, answer, is_under_way: false }
    }

    async fn take_line(self: &Arc<Self>, line: Line) {
        let messages = match line.is_cut {
            true => None,
            false if line.is_blank() => return,
            false => Message::from_server(&line.bytes),
        };
        let Some(messages) = messages else {
            let refusal = if line.is_cut { self.guard.oversized() } else { self.junk_refusal() };
            if !self.settle(&line.likely_id(), Err(refusal)) && line.may_be_an_answer() {
                self.junk.notify_waiters();
            }
            return;
        };
        for message in messages {
            match message {
                Message::Response(id, answer) => drop(self.settle(&id, Ok(answer))),
                Message::Notification(order) => self.pass_notification(order).await,
                Message::Request(id, order) => {
                    // It may have to wait for a reviewer, and other answers must not.
                    let Ok(room) = self.for_questions.clone().acquire_owned().await else { return };
                    let process = self.clone();
                    tokio::spawn(async move {
                        process.ended.run_until_cancelled(process.pass_request(id, order)).await;
                        drop(room);
                    });
                }
            }
        }
    }

    /// Whether a request was waiting for it.
    fn settle(&self, id: &Json, outcome: Outcome) -> bool {
        let sender = number(id).and_then(|number| self.state.lock().flights.get_mut(&number)?.answer.take());
        sender.is_some_and(|sender| sender.send(outcome).is_ok())
    }

    async fn pass_notification(&self, mut order: Order) {
        if let Some(id) = order.params.get("requestId").filter(|_| order.method == CANCELLED) {
            self.close_question(id);
        }
        if !self.guard.relay_notification(&mut order).await {
            return;
        }
        if let Some(outlet) = self.route(&mut order) {
            let _ = outlet.send(Message::Notification(order).into_json()).await;
        }
    }

    /// Puts the client's own id or token back.
    fn route(&self, Order { method, params }: &mut Order) -> Option<Outlet> {
        let state = self.state.lock();
        let flight = |named: &Json| state.flights.get(&number(named)?);
        if let Some(token) = params.get_mut("progressToken") {
            let flight = flight(token)?;
            *token = flight.progress_token.clone()?;
            return flight.outlet.clone();
        }
        let mut outlet = None;
        for path in [&["requestId"][..], &["_meta", "io.modelcontextprotocol/subscriptionId"]] {
            if let Some((flight, named)) = params.at_mut(path).and_then(|named| Some((flight(named)?, named)))
            {
                (*named, outlet) = (flight.id.clone(), flight.outlet.clone());
            }
        }
        let is_news = method.ends_with("/list_changed") || method.ends_with("/updated");
        outlet.or_else(|| state.any_outlet(is_news))
    }

    async fn pass_request(&self, id: Json, mut order: Order) {
        let error = match self.guard.relay_request(&mut order).await {
            Ok(()) => {
                let outlet = self.state.lock().take_question(&id);
                match outlet {
                    Some(outlet)
                        if outlet.send(Message::Request(id.clone(), order).into_json()).await.is_ok() =>
                    {
                        return;
                    }
                    _ => {
                        self.close_question(&id);
                        self.unreachable().await
                    }
                }
            }
            Err(error) => error,
        };
        self.send(Message::Response(id, Err(error))).await;
    }

    async fn unreachable(&self) -> Json {
        let refusal = Refusal::new(Reason::ClientClosed, "the client cannot take a request now");
        message::error(&self.guard.refuse(None, refusal).await)
    }

    fn junk_refusal(&self) -> Refusal {
        self.guard.misbehaved(
            "printed what is no JSON-RPC message in place of an answer; its log belongs on standard error",
        )
    }
}

impl State {
    fn any_outlet(&self, prefers_listener: bool) -> Option<Outlet> {
        let of_call = self
            .flights
            .values()
            .rev()
            .filter(|flight| !flight.is_subscription)
            .find_map(|flight| flight.outlet.as_ref());
        let listener = self.listener.as_ref().filter(|listener| !listener.is_closed());
        if prefers_listener { listener.or(of_call) } else { of_call.or(listener) }.cloned()
    }

    fn take_question(&mut self, id: &Json) -> Option<Outlet> {
        let outlet = self.any_outlet(false)?;
        self.questions.as_mut().filter(|open| open.len() < MAX_IN_FLIGHT)?.insert(id.clone());
        Some(outlet)
    }
}

impl Askable for Process {
    async fn ask(&self, order: Order) -> Outcome {
        self.open(Json::Null, &order, None, CancellationToken::new()).fly(order, None).await
    }
}

impl Flight<'_> {
    async fn fly(&mut self, mut order: Order, turn: Option<oneshot::Sender<()>>) -> Outcome {
        let (process, id) = (self.process, Json::from(self.number));
        order.params.at_mut(&["_meta", "progressToken"]).into_iter().for_each(|token| *token = id.clone());
        let (junk, is_subscription, can_be_cancelled) =
            (process.junk.notified(), order.method == LISTEN, order.method != "initialize");
        let exchange = async {
            process.input.send(Message::Request(id, order).into_json()).await.ok()?;
            self.is_under_way = can_be_cancelled;
            drop(turn);
            let outcome = (&mut self.answer).await.ok();
            self.is_under_way = false;
            outcome
        };
        let gone = || {
            process
                .guard
                .misbehaved(&format!("exited before it answered; see `egressd runs show {}`", process.run))
        };
        tokio::select! {
            biased;
            outcome = exchange => outcome.unwrap_or_else(|| Err(gone())),
            () = process.ended.cancelled() => Err(gone()),
            () = async { junk.await; sleep(AFTER_JUNK).await }, if !is_subscription => Err(process.junk_refusal()),
        }
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.process.state.lock().flights.remove(&self.number);
        if self.is_under_way {
            let _ = self
                .process
                .input
                .try_send(Message::cancellation(self.number.into(), "nobody waits for it").into_json());
        }
    }
}

fn number(id: &Json) -> Option<i64> {
    match id {
        Json::Number(digits) => digits.strip_suffix(".0").unwrap_or(digits).parse().ok(),
        Json::Text(digits) => digits.parse().ok(),
        _ => None,
    }
}
