//! Carries a WebSocket after its handshake. Each message of the agent's is scanned, and judged if it is for a model.

use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, future, stream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use tokio_util::io::StreamReader;

use super::{Broken, problem, relay};
use crate::gate::{Permit, Refused};
use crate::payload::{ClientMessage, Messages, closing_frames, sift, sifted_pieces};
use crate::upstream::{Duplex, note_signed_messages};

pub async fn carry(
    permit: &Permit,
    from_client: impl AsyncRead + Unpin + Send,
    to_client: impl AsyncWrite + Unpin,
    origin: Box<dyn Duplex>,
) -> Result<(), Broken> {
    let (from_origin, to_origin) = tokio::io::split(origin);
    if !permit.is_enforced() {
        return relay::both_ways(permit, (from_client, to_client), (from_origin, to_origin), None).await;
    }
    let held = permit.clone();
    let requests = Messages::new(move |kind| Some(ClientMessage::new(&held, kind)));
    let Some(responses) = note_signed_messages(permit) else {
        let from_client = sift(from_client, requests, permit.clone());
        return relay::both_ways(permit, (from_client, to_client), (from_origin, to_origin), None).await;
    };

    // A model's client is told why a message was refused, since it would take a reset for a reason to try again.
    let (refusals, refusal) = oneshot::channel();
    let requests = until_refused(sifted_pieces(from_client, requests, permit.clone()), refusals);
    let responses = ending_with_refusal(sifted_pieces(from_origin, responses, permit.clone()), refusal);
    let client = (StreamReader::new(requests), to_client);
    relay::both_ways(permit, client, (StreamReader::new(responses), to_origin), None).await
}

trait Frames: stream::Stream<Item = io::Result<Bytes>> + Unpin {}
impl<S: stream::Stream<Item = io::Result<Bytes>> + Unpin> Frames for S {}

/// Ends the agent's side at its first refused message, and passes the refusal on.
fn until_refused(frames: impl Frames, refusals: oneshot::Sender<Refused>) -> impl Frames {
    let mut refusals = Some(refusals);
    frames.take_while(move |piece| {
        let refused = piece.as_ref().err().and_then(|error| error.get_ref()?.downcast_ref::<Refused>());
        if let Some(refused) = refused
            && let Some(refusals) = refusals.take()
        {
            let _ = refusals.send(refused.clone());
        }
        future::ready(refused.is_none())
    })
}

/// Ends the provider's side with an error event and a close frame, once a message has been refused.
fn ending_with_refusal(frames: impl Frames, refusal: oneshot::Receiver<Refused>) -> impl Frames {
    Box::pin(stream::unfold(Some((frames, refusal)), async |state| {
        let (mut frames, mut refusal) = state?;
        tokio::select! {
            biased;
            Ok(refused) = &mut refusal, if !refusal.is_terminated() => {
                let event = problem::websocket_event(&refused);
                Some((Ok(closing_frames(&event, refused.refusal.reason.code())), None))
            }
            piece = frames.next() => Some((piece?, Some((frames, refusal)))),
        }
    }))
}
