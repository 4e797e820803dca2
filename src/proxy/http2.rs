//! Serves HTTP/2 inside inspected TLS.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;

use super::handler::Handler;
use super::socket::Socket;
use super::{Broken, HEAD_TIMEOUT, MAX_HEAD};

const MAX_STREAMS: u32 = 128;
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 4 << 20;
const SEND_BUFFER: usize = 128 << 10;

pub async fn serve(handler: Arc<Handler>, stream: TlsStream<Socket>) -> Result<(), Broken> {
    // Each open stream holds a receiver, and marks the channel as changed when it begins.
    let streams = watch::Sender::new(());
    let service = service_fn(|request| {
        streams.send_replace(());
        let (handler, open) = (handler.clone(), streams.subscribe());
        async move {
            let response = handler.answer(request).await;
            Ok::<_, Infallible>(response.map(|body| body.map_err(move |error| (&open, error).1)))
        }
    });
    let mut connection = pin!(
        Builder::new(TokioExecutor::new())
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEAD as u32)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buf_size(SEND_BUFFER)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service)
    );
    let broken = |error| Broken::from(io::Error::other(error));

    tokio::select! {
        result = connection.as_mut() => return result.map_err(broken),
        () = handler.connection.draining.cancelled() => {}
        () = idle(&streams) => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        result = connection => result.map_err(broken),
        // The client does not acknowledge the goodbye.
        () = idle(&streams) => Ok(()),
    }
}

/// Completes when no stream has been open for a while; hyper has no such timeout for HTTP/2.
async fn idle(streams: &watch::Sender<()>) {
    loop {
        streams.closed().await;
        if timeout(HEAD_TIMEOUT, streams.subscribe().changed()).await.is_err() {
            return;
        }
    }
}
