//! Carries a permitted request to its origin, and the response back.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{ALT_SVC, AUTHORIZATION, CONTENT_LENGTH, EXPECT, SEC_WEBSOCKET_EXTENSIONS, TE, UPGRADE};
use http::request::Parts;
use http::{HeaderValue, Request, StatusCode, Version};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Body;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;

use super::handler::Handover;
use super::parse::UserInfo;
use super::read_only::BodyCheck;
use super::{Connection, Response, git, headers, problem};
use crate::gate::Permit;
use crate::mcp::Carrier;
use crate::payload::{Sieve, Upload, sift};
use crate::policy::{Failure, Refusal};
use crate::upstream::{self, Duplex, Injected, Masking, Metered, check_stand_ins, inject, strip_logins};

pub async fn forward(
    connection: &Connection,
    permit: &Permit,
    mut head: Parts,
    (size, mut body): (Option<u64>, Upload),
) -> Result<(Response, Option<Handover>), Refusal> {
    let (version, brokerage) = (head.version, permit.brokerage()?);
    let is_websocket = permit.ask().request().is_some_and(|asked| asked.websocket);
    let body_check = BodyCheck::new(connection, permit, &head);
    clean_request(permit, &mut head, size, is_websocket, brokerage.is_some());
    check_stand_ins(permit, brokerage.as_ref(), &head)?;
    let passed_keys = upstream::take_agent_keys(permit, brokerage.as_ref(), &mut head)?;
    let filled =
        brokerage.as_ref().map(|brokerage| strip_logins(permit, brokerage, &mut head)).transpose()?;
    if brokerage.is_none() {
        permit.strip(&mut head.headers);
    }
    body.clear(&mut head, &|| connection.is_ending()).await?;

    let mut body = Metered::upload(body, permit);
    if let Some(check) = body_check
        && let Some(refusal) = Box::pin(check.refusal(&head, &mut body)).await?
    {
        return Ok((refusal, None));
    }
    if let Some(refs) = git::allowed_refs(permit, &head)?
        && let Some(report) = Box::pin(git::check(permit, refs, &head, &mut body)).await?
    {
        return Ok((report, None));
    }
    let Injected { masking, credential } = match brokerage.as_ref().zip(filled) {
        Some((brokerage, filled)) => {
            Box::pin(inject(permit, brokerage, filled, &mut head, &mut body)).await?
        }
        None => Injected::default(),
    };
    passed_keys.restore(permit, &mut head)?;

    let response = connection.proxy.upstream.send(permit, Request::from_parts(head, body)).await?;
    if let Some(credential) = credential
        && response.status() == StatusCode::UNAUTHORIZED
    {
        Box::pin(credential.renew()).await;
    }
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        Ok((clean_response(permit, response, version, masking)?, None))
    } else if is_websocket && headers::has_token(response.headers(), UPGRADE, "websocket") {
        Box::pin(switch_to_websocket(permit, response, masking)).await
    } else {
        Err(misbehaved(permit, "switched to a protocol that was not asked for"))
    }
}

#[async_trait::async_trait]
impl Carrier for Connection {
    async fn forward(&self, permit: &Permit, request: Request<Bytes>) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        let body = (Some(body.len() as u64), Upload::of_bytes(body, permit));
        forward(self, permit, head, body).await.map(|(response, _)| response)
    }

    fn has_hung_up(&self) -> bool {
        self.socket.has_hung_up()
    }

    fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }
}

fn clean_request(
    permit: &Permit,
    request: &mut Parts,
    size: Option<u64>,
    is_websocket: bool,
    is_brokered: bool,
) {
    let keeps_login =
        is_brokered || !permit.is_enforced() || permit.entry().terms.forwards(AUTHORIZATION.as_str());
    let (user_info, headers) = (request.extensions.remove::<UserInfo>(), &mut request.headers);
    let takes_trailers = headers::has_token(headers, TE, "trailers");

    headers::remove_hop_by_hop(headers);
    // hyper says "100 Continue" itself, once the body is asked for.
    headers.remove(EXPECT);
    if headers.contains_key(CONTENT_LENGTH) {
        match size {
            Some(size) => headers.insert(CONTENT_LENGTH, size.into()),
            None => headers.remove(CONTENT_LENGTH),
        };
    }
    match user_info {
        Some(user_info) if keeps_login => {
            headers.entry(AUTHORIZATION).or_insert_with(|| basic_authorization(&user_info));
        }
        Some(_) => permit.record_stripped(vec![problem::USER_INFO.into()]),
        None => {}
    }
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if is_websocket {
        headers::upgrade_to_websocket(headers);
    }
    // Messages are scanned, and so must not be compressed.
    if is_websocket && permit.is_enforced() {
        headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    }
    upstream::ask_for_redaction(permit, headers);
}

fn clean_response(
    permit: &Permit,
    response: http::Response<Metered>,
    to: Version,
    mut masking: Option<Masking>,
) -> Result<Response, Refusal> {
    let (mut head, body) = response.into_parts();
    masking.iter_mut().for_each(|masking| masking.head(&mut head));
    if !headers::has_plain_framing(&head.headers) {
        return Err(misbehaved(permit, "used a Transfer-Encoding other than chunked"));
    }
    permit.check_response(&head, if body.is_end_stream() { None } else { body.size_hint().exact() })?;

    head.version = Version::default();
    headers::remove_hop_by_hop(&mut head.headers);
    headers::keep_one_length(&mut head.headers);
    // It would send the client to another port or to QUIC, past the gateway.
    head.headers.remove(ALT_SVC);
    // Only the gateway may speak in its name.
    for name in problem::OWN_HEADERS {
        head.headers.remove(name);
    }

    let is_bodiless = matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    let body = if is_bodiless && to != Version::HTTP_2 {
        // hyper keeps such a response's Content-Length only if it cannot tell that the body is empty.
        StreamBody::new(futures_util::stream::empty()).boxed_unsync()
    } else if body.is_end_stream() {
        body.boxed_unsync()
    } else {
        let mut body = body.boxed_unsync();
        if let Some(masking) = masking {
            body = masking.body(&mut head.headers, body)?;
        }
        let body = upstream::redact(permit, &mut head, body)?;
        upstream::note_signed_blocks(permit, &mut head, body)?
    };
    if head.status == StatusCode::NO_CONTENT && to == Version::HTTP_2 {
        // nghttp2 takes it for a protocol error.
        head.headers.remove(CONTENT_LENGTH);
    }
    let mut response = Response::from_parts(head, body);
    problem::explain_provider_domains(permit, &mut response);
    problem::explain_stripping(permit, &mut response);
    Ok(response)
}

async fn switch_to_websocket(
    permit: &Permit,
    mut response: http::Response<Metered>,
    mut masking: Option<Masking>,
) -> Result<(Response, Option<Handover>), Refusal> {
    let origin =
        hyper::upgrade::on(&mut response).await.map_err(|_| misbehaved(permit, "broke off its upgrade"))?;
    let (mut head, body) = response.into_parts();
    masking.iter_mut().for_each(|masking| masking.head(&mut head));
    if head.headers.contains_key(SEC_WEBSOCKET_EXTENSIONS) && (permit.is_enforced() || masking.is_some()) {
        return Err(misbehaved(permit, "chose a WebSocket extension that was not offered"));
    }
    let origin = sifted(
        permit,
        sifted(permit, Box::new(TokioIo::new(origin)), masking),
        upstream::redact_messages(permit),
    );
    let mut response =
        clean_response(permit, http::Response::from_parts(head, body), Version::HTTP_11, None)?;
    headers::upgrade_to_websocket(response.headers_mut());
    Ok((response, Some(Handover::WebSocket(permit.clone(), origin))))
}

fn sifted(permit: &Permit, origin: Box<dyn Duplex>, sieve: Option<impl Sieve>) -> Box<dyn Duplex> {
    let Some(sieve) = sieve else { return origin };
    let (reader, writer) = tokio::io::split(origin);
    Box::new(tokio::io::join(sift(reader, sieve, permit.clone()), writer))
}

fn basic_authorization(UserInfo(text): &UserInfo) -> HeaderValue {
    let mut login: Vec<_> = percent_decode_str(text).collect();
    if !text.contains(':') {
        login.push(b':');
    }
    HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login))).expect("base64 is printable")
}

fn misbehaved(permit: &Permit, what: &str) -> Refusal {
    Refusal::upstream(Failure::Http, format!("{} {what}", permit.ask().host()))
}
