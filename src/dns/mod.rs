//! The DNS front door. It gives the addresses of allowed names, and forwards nothing else: no other name,
//! no other record type, and no byte of the agent's own packet.

mod transport;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hickory_resolver::proto::op::{
    Edns, Header, Message, MessageType, Metadata, OpCode, Query, ResponseCode,
};
use hickory_resolver::proto::rr::{DNSClass, RData, Record, RecordType};
use hickory_resolver::proto::serialize::binary::BinDecodable;
use tokio::net::{TcpListener, UdpSocket};

use crate::audit::{Kind, Subject};
use crate::gate::{Client, Permit};
use crate::os::Places;
use crate::policy::{Ask, Failure, Host, InvalidHost, Reason, Refusal};
use crate::upstream::{Resolved, Upstream};

const MAX_LOOKUPS: usize = 512;
/// Short, so that a client's cache does not long outlive an entry.
const MAX_TTL: Duration = Duration::from_secs(60);
const EDNS_PAYLOAD: u16 = 1232;

/// Where the addresses of an allowed name come from.
#[async_trait::async_trait]
pub trait Directory: Send + Sync {
    async fn addresses(&self, permit: &Permit) -> Result<Resolved, Refusal>;

    /// Returns the addresses of a name for the client's own machine, which is answered without asking anyone.
    fn own_addresses(&self, _: &Host) -> Vec<IpAddr> {
        Vec::new()
    }
}

#[async_trait::async_trait]
impl Directory for Upstream {
    async fn addresses(&self, permit: &Permit) -> Result<Resolved, Refusal> {
        self.resolve(permit).await
    }
}

/// Runs until it is dropped.
pub async fn serve(
    udp: UdpSocket,
    tcp: Option<TcpListener>,
    directory: Arc<dyn Directory>,
    identify: impl Fn(IpAddr) -> Client + Send + Sync + 'static,
) {
    let responder = Responder { directory, identify: Box::new(identify), lookups: Places::new(MAX_LOOKUPS) };
    transport::serve(responder.into(), udp, tcp).await;
}

struct Responder {
    directory: Arc<dyn Directory>,
    identify: Box<dyn Fn(IpAddr) -> Client + Send + Sync>,
    lookups: Places,
}

impl Responder {
    /// None for what is no query: an answer to an answer could go back and forth for ever.
    async fn respond(&self, packet: &[u8], from: IpAddr, is_datagram: bool) -> Option<Vec<u8>> {
        let asked = Header::from_bytes(packet)
            .ok()
            .filter(|header| header.metadata.message_type == MessageType::Query)?;
        let (request, mut response) = (Message::from_vec(packet).ok(), Message::response(0, OpCode::Query));
        response.metadata = Metadata::response_from_request(&asked.metadata);
        response.metadata.recursion_available = true;
        match self.answer(request.as_ref(), from).await {
            Ok(records) => response.answers = records,
            Err(code) => response.metadata.response_code = code,
        }
        let room = request.as_ref().map_or(0, Message::max_payload).min(EDNS_PAYLOAD);
        if let Some(request) = request.filter(|request| request.queries.len() == 1) {
            response.edns = request.edns.map(|_| Edns::new().set_max_payload(EDNS_PAYLOAD).clone());
            response.queries = request.queries;
        }
        let whole = response.to_vec().ok()?;
        let fits = !is_datagram || response.answers.is_empty() || whole.len() <= room.into();
        if fits { Some(whole) } else { response.truncate().to_vec().ok() }
    }

    async fn answer(&self, request: Option<&Message>, from: IpAddr) -> Result<Vec<Record>, ResponseCode> {
        let client = (self.identify)(from);
        let (query, host) = match parse(request) {
            Ok(parsed) => parsed,
            Err((code, fault)) => {
                Box::pin(client.refuse(Kind::Dns, Subject::default(), Refusal::bad_request(fault))).await;
                return Err(code);
            }
        };
        let kind = query.query_type();
        let own = self.directory.own_addresses(&host);
        // An entry may give such a name to the gateway's machine.
        if !own.is_empty() && client.profile().is_ok_and(|profile| profile.entries_for(&host).is_empty()) {
            return Ok(records(query, Resolved { addresses: own, ttl: MAX_TTL }));
        }
        let permit = client.admit(Ask::Lookup(host, kind.into())).await.map_err(|no| code(&no.refusal))?;
        // HTTPS and SVCB records lead clients to ECH and QUIC; TXT and the rest can carry anything.
        if !matches!(kind, RecordType::A | RecordType::AAAA) {
            return Ok(Vec::new());
        }

        let resolved = match self.lookups.take(from) {
            Ok(_turn) => self.directory.addresses(&permit).await,
            Err(_) => Err(Refusal::new(Reason::RateLimited, "too many lookups are waiting for the resolver")),
        };
        let resolved = resolved.map_err(|refusal| code(&permit.refuse(refusal).refusal))?;
        Ok(records(query, resolved))
    }
}

/// Returns the addresses that are of the kind asked for.
fn records(query: &Query, resolved: Resolved) -> Vec<Record> {
    let ttl = resolved.ttl.min(MAX_TTL).as_secs() as u32;
    let addresses = resolved.addresses.into_iter().map(RData::from);
    let wanted = addresses.filter(|address| address.record_type() == query.query_type());
    wanted.map(|address| Record::from_rdata(query.name().clone(), ttl, address)).collect()
}

pub(crate) fn parse(request: Option<&Message>) -> Result<(&Query, Host), (ResponseCode, String)> {
    let Some((request, [query])) = request.map(|request| (request, &request.queries[..])) else {
        return Err((ResponseCode::FormErr, "a query must be well formed, with exactly one question".into()));
    };
    if request.metadata.op_code != OpCode::Query || query.query_class() != DNSClass::IN {
        return Err((ResponseCode::NotImp, "only queries of class IN are answered".into()));
    }
    Ok((query, host(query).map_err(|fault| (ResponseCode::NXDomain, fault.to_string()))?))
}

fn host(query: &Query) -> Result<Host, InvalidHost> {
    let mut name = String::with_capacity(query.name().len());
    for label in query.name().iter() {
        let is_plain = label.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
        name.extend([str::from_utf8(label).ok().filter(|_| is_plain).ok_or(InvalidHost::Malformed)?, "."]);
    }
    name.parse()
}

fn code(refusal: &Refusal) -> ResponseCode {
    match refusal.reason {
        Reason::AuthRequired | Reason::AgentBlocked => ResponseCode::Refused,
        Reason::UpstreamFailed(Failure::NoSuchName) => ResponseCode::NXDomain,
        Reason::UpstreamFailed(Failure::NoAddress) => ResponseCode::NoError,
        Reason::UpstreamFailed(_)
        | Reason::AuditUnavailable
        | Reason::StoreUnavailable
        | Reason::RateLimited => ResponseCode::ServFail,
        // Not REFUSED, on which c-ares hangs.
        _ => ResponseCode::NXDomain,
    }
}
