//! Serves HTTP/1 on the proxy port or inside a tunnel.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::server::conn::http1::{Builder, Parts};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::handler::{Handler, Handover};
use super::muffle::{Muffled, Turn};
use super::quiet::Connected;
use super::{Broken, HEAD_TIMEOUT, MAX_HEAD, problem, websocket};

/// Returns the tunnel, with the bytes that came early for it, if the last request was a CONNECT that got a 200.
pub async fn serve<S>(handler: Arc<Handler>, stream: S) -> Result<Option<(Connected, Bytes)>, Broken>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let turn = Turn::default();
    let (result, mut stream, early) = exchange(&handler, stream, &turn).await;
    match (result, handler.take_handover()) {
        (Ok(()), Some(Handover::Tunnel(tunnel))) => return Ok(Some((tunnel, early))),
        (Ok(()), Some(Handover::WebSocket(permit, origin))) => {
            let (reader, writer) = tokio::io::split(stream);
            let reader = io::Cursor::new(early).chain(reader);
            return websocket::carry(&permit, reader, writer, origin).await.map(|()| None);
        }
        (Ok(()), Some(Handover::Sandbox(mut server))) => {
            server.write_all(&early).await?;
            tokio::io::copy_bidirectional(&mut stream, &mut server).await?;
            return Ok(None);
        }
        (Ok(()), None) => {}
        (Err(error), _) if error.is_parse() => {
            let refused = handler.refuse_unparsed(&error).await;
            if turn.is_idle() {
                stream.write_all(&problem::to_http1_bytes(&refused)).await?;
            }
        }
        (Err(error), _) if error.is_timeout() => {}
        (Err(error), _) => return Err(io::Error::other(error).into()),
    }
    stream.shutdown().await?;
    Ok(None)
}

async fn exchange<S>(handler: &Arc<Handler>, stream: S, turn: &Turn) -> (hyper::Result<()>, S, Bytes)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let stream = Muffled { stream, turn: turn.clone() };
    let service = service_fn(|request| {
        let (handler, answering) = (handler.clone(), turn.begin_answer());
        Box::pin(async move {
            let response = handler.answer(request).await;
            // The closure is there to keep `answering` for as long as the body lives.
            Ok::<_, Infallible>(response.map(|body| body.map_err(move |error| (&answering, error).1)))
        })
    });
    let mut connection = Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD)
        .max_buf_size(2 * MAX_HEAD)
        .half_close(true)
        .preserve_header_case(true)
        .title_case_headers(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service);

    let served = poll_fn(|cx| connection.poll_without_shutdown(cx));
    let result = match handler.connection.draining.run_until_cancelled(served).await {
        Some(result) => result,
        None => {
            Pin::new(&mut connection).graceful_shutdown();
            poll_fn(|cx| connection.poll_without_shutdown(cx)).await
        }
    };
    let Parts { io, read_buf, .. } = connection.into_parts();
    (result, io.into_inner().stream, read_buf)
}
