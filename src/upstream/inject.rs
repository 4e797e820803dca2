//! Puts the real credential on a request, and takes off every other.

use std::sync::Arc;

use http::header::{ACCEPT_ENCODING, AUTHORIZATION, HOST, SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_PROTOCOL};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method};

use super::agent_keys::holds_model_key;
use super::{Masking, Metered, origin, path, query};
use crate::credential::{ClientScope, Loan, RunSecret, Supply, basic_login, stand_ins_in};
use crate::gate::{Brokerage, Permit};
use crate::policy::{self, Failure, Reason, Refusal, Scheme, Terms};
use crate::scan::Mask;

/// A signature over the body needs all of it in memory.
const MAX_SIGNED_BODY: usize = 32 << 20;

pub const GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
const GRPC_ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");

/// Only in the head: in a body a stand-in is mere text, as when an agent tells its model of its environment.
pub fn check_stand_ins(
    permit: &Permit,
    brokerage: Option<&Brokerage>,
    request: &Parts,
) -> Result<(), Refusal> {
    let is_astray =
        |text: &[u8]| stand_ins_in(text).any(|found| brokerage.is_none_or(|host| !host.expects(found)));
    let target = request.uri.path_and_query().map_or("", |target| target.as_str());
    if is_astray(target.as_bytes()) || request.headers.values().any(|value| in_either_form(value, is_astray))
    {
        let detail = format!(
            "the request to {} has the stand-in of a credential that is for another host",
            permit.ask().host()
        );
        return Err(Refusal::new(Reason::SecretFound, detail));
    }
    Ok(())
}

/// The headers in which a run's stand-in was, as they will be with its secret.
pub struct Filled<'a>(Vec<(HeaderName, HeaderValue, &'a RunSecret)>);

/// What the gateway put on a request.
#[derive(Default)]
pub struct Injected {
    /// What must be masked in the response.
    pub masking: Option<Masking>,
    pub credential: Option<SentCredential>,
}

/// The secret that a request carries, and the credential that lent it.
pub struct SentCredential {
    supply: Arc<Supply>,
    loan: Arc<Loan>,
}

impl SentCredential {
    /// Fetches a new token in the place of this one, which the origin has answered with 401.
    pub async fn renew(self) {
        self.supply.renew_rejected(&self.loan).await;
    }
}

/// Takes the agent's logins off a request to a host that has a credential, and refuses one with a key in its query.
pub fn strip_logins<'a>(
    permit: &Permit,
    brokerage: &Brokerage<'a>,
    request: &mut Parts,
) -> Result<Filled<'a>, Refusal> {
    let (of_run, supply) = carried(permit, brokerage);
    if supply.is_some_and(|supply| supply.signs()) {
        ClientScope::note(request);
    }
    let filled = take_stand_ins(&mut request.headers, of_run, supply.is_some());
    let mut terms =
        Terms { forward_headers: permit.entry().terms.forward_headers.clone(), ..Terms::default() };
    // A model's API gets the agent's own key only for want of a `--secret`.
    if !brokerage.of_run.is_empty() && permit.is_for_model_host()? {
        terms.forward_headers.retain(|name| !holds_model_key(name.as_str()));
    }
    permit.strip_by(&terms, &mut request.headers);
    permit.record_stripped(strip_other_logins(&mut request.headers, brokerage, &terms));
    query::check_keys(permit, &terms, request, of_run, supply.map(Arc::as_ref))?;
    Ok(Filled(filled))
}

/// Puts the real secrets on a request that has been cleared to leave.
pub async fn inject(
    permit: &Permit,
    brokerage: &Brokerage<'_>,
    Filled(filled): Filled<'_>,
    request: &mut Parts,
    body: &mut Metered,
) -> Result<Injected, Refusal> {
    let asked =
        permit.ask().request().ok_or_else(|| Refusal::bad_request("the permit is not for a request"))?;
    let (of_run, supply) = carried(permit, brokerage);
    let in_path = path::fill(permit, request, of_run)?;
    let mut used = query::fill(request, of_run)?.or(in_path).or(filled.first().map(|(_, _, secret)| *secret));
    request.headers.extend(filled.into_iter().map(|(name, value, _)| (name, value)));
    if let Some((secret, value)) = of_run.iter().find_map(|secret| Some((*secret, secret.authorization()?))) {
        request.headers.insert(AUTHORIZATION, value);
        used = Some(secret);
    }

    let mut needles: Vec<_> = brokerage.of_run.iter().map(|secret| secret.needles.clone()).collect();
    // The origin may have kept one from an earlier request.
    let others = brokerage.of_host.iter().filter(|other| supply.is_none_or(|own| !Arc::ptr_eq(own, other)));
    needles.extend(others.filter_map(|other| other.needles_in_use()));
    if !needles.is_empty() || supply.is_some() {
        ask_for_plain_text(&mut request.headers);
    }
    let mut credential = None;
    if let Some(supply) = supply {
        if supply.signs() {
            request.headers.insert(HOST, origin::authority(asked));
        }
        let loan = apply(supply, request, body).await?;
        needles.push(loan.needles().clone());
        credential = Some(SentCredential { supply: supply.clone(), loan });
    }
    let name = supply.map(|supply| &supply.credential.name).or(used.map(|secret| &secret.variable));
    permit.record(|outcome| outcome.credential = name.cloned());
    // AWS compresses no answer of its own, and a stored object must match its checksum.
    let keeps_coding = brokerage.of_run.is_empty() && brokerage.of_host.iter().all(|supply| supply.signs());
    let masking = (!needles.is_empty()).then(|| Masking::new(Mask::new(needles), permit, keeps_coding));
    Ok(Injected { masking, credential })
}

fn carried<'a, 'b>(
    permit: &Permit,
    brokerage: &'b Brokerage<'a>,
) -> (&'b [&'a RunSecret], Option<&'b Arc<Supply>>) {
    // These two methods ask for an echo.
    let is_safe = |asked: &policy::Request| {
        asked.scheme == Scheme::Https && asked.method != Method::TRACE && asked.method != "TRACK"
    };
    match brokerage.is_allowed && permit.ask().request().is_some_and(is_safe) {
        true => (&brokerage.of_run, brokerage.supply.as_ref()),
        false => (&[], None),
    }
}

async fn apply(supply: &Arc<Supply>, request: &mut Parts, body: &mut Metered) -> Result<Arc<Loan>, Refusal> {
    let borrow =
        async || supply.borrow().await.map_err(|fault| Refusal::upstream(Failure::Credential, fault));
    let mut loan = borrow().await?;
    let needs_body = loan.needs_body(request);
    if needs_body {
        if Box::pin(body.hold(|held| held.len() > MAX_SIGNED_BODY)).await?.len() > MAX_SIGNED_BODY {
            return Err(Refusal::new(
                Reason::UploadTooLarge,
                "a body that must be signed cannot be over 32 MiB",
            ));
        }
        // The agent may have taken its time.
        loan = borrow().await?;
    }
    loan.apply(request, needs_body.then(|| body.held())).map_err(Refusal::bad_request)?;
    Ok(loan)
}

/// Removes the headers that are about to be replaced, and so are no loss. Returns those that become a run's secret.
fn take_stand_ins<'a>(
    headers: &mut HeaderMap,
    of_run: &[&'a RunSecret],
    has_supply: bool,
) -> Vec<(HeaderName, HeaderValue, &'a RunSecret)> {
    let has_stand_in = |value| in_either_form(value, |text| stand_ins_in(text).next().is_some());
    let keys =
        headers.iter().filter(|(name, value)| has_stand_in(value) && policy::is_login_header(name.as_str()));
    let mut filled = Vec::new();
    for (name, value) in keys.map(|(name, value)| (name.clone(), value.clone())).collect::<Vec<_>>() {
        let real = of_run.iter().find_map(|secret| Some((name.clone(), secret.fill(&value)?, *secret)));
        if real.is_some() || has_supply {
            headers.remove(name);
        }
        filled.extend(real);
    }
    filled
}

/// Those that no word in a header's name gives away: in a credential's own header, or among WebSocket subprotocols.
fn strip_other_logins(headers: &mut HeaderMap, brokerage: &Brokerage, terms: &Terms) -> Vec<String> {
    let own = brokerage.of_host.iter().map(|supply| &supply.credential.header);
    let is_foreign = |value: HeaderValue| stand_ins_in(value.as_bytes()).next().is_none();
    let mut names: Vec<_> =
        own.filter(|name| headers.remove(*name).is_some_and(is_foreign)).map(ToString::to_string).collect();

    let offers = headers
        .get_all(SEC_WEBSOCKET_PROTOCOL)
        .iter()
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    let is_login =
        |offer: &&[u8]| policy::is_credential(&String::from_utf8_lossy(offer.trim_ascii()).to_lowercase());
    let (logins, rest): (Vec<_>, Vec<_>) = offers.partition(is_login);
    if !logins.is_empty() && !terms.forwards(SEC_WEBSOCKET_PROTOCOL.as_str()) {
        let rest = HeaderValue::try_from(rest.join(&b',')).ok().filter(|rest| !rest.is_empty());
        headers.remove(SEC_WEBSOCKET_PROTOCOL);
        headers.extend(rest.map(|rest| (SEC_WEBSOCKET_PROTOCOL, rest)));
        names.push(SEC_WEBSOCKET_PROTOCOL.to_string());
    }
    names
}

/// What is not compressed is cheaper to search.
pub(super) fn ask_for_plain_text(headers: &mut HeaderMap) {
    for name in [ACCEPT_ENCODING, GRPC_ACCEPT_ENCODING] {
        if headers.contains_key(&name) {
            headers.insert(name, HeaderValue::from_static("identity"));
        }
    }
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
}

/// As it is, or as the Basic login that it encodes.
fn in_either_form(value: &HeaderValue, holds: impl Fn(&[u8]) -> bool) -> bool {
    holds(value.as_bytes()) || basic_login(value.as_bytes()).is_some_and(|login| holds(&login))
}
