//! `egressd mcp`: one client on standard input and output, and its one server.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncBufRead;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::MAX_FROM_CLIENT;
use super::guard::{Asker, Guard};
use super::lines::Line;
use super::message::{self, Message};
use super::pipes::{Pipes, ServerPipes, write_lines};
use super::process::{Outlet, Process};
use crate::gate::Client;

const QUEUE: usize = 16;
/// What the client had sent when the server died gets an error, and not just an end of file.
const LINGER: Duration = Duration::from_millis(250);

/// Returns when the client's input has ended or the server has, and all that was asked has its answer.
pub async fn wrap(client: Client, name: Arc<str>, Pipes { from, to }: Pipes, server: ServerPipes) {
    let process = Process::start(
        Guard { client, server: name, catalog: Arc::default() },
        server,
        CancellationToken::new(),
    );
    let _ends = process.ended.clone().drop_guard();
    let (outlet, mut messages) = mpsc::channel(QUEUE);
    process.listen(Some(outlet.clone()));
    let reading = async {
        read(&process, from, outlet).await;
        process.listen(None);
        process.ended.cancel();
        std::future::pending().await
    };
    tokio::select! {
        () = reading => {}
        () = write_lines(to, &mut messages) => {}
    }
}

async fn read(process: &Arc<Process>, mut from: impl AsyncBufRead + Unpin, outlet: Outlet) {
    let mut calls = JoinSet::new();
    loop {
        let lingered = async {
            process.ended.cancelled().await;
            tokio::time::sleep(LINGER).await;
        };
        let line = tokio::select! {
            biased;
            line = Line::read(&mut from, MAX_FROM_CLIENT) => line.ok().flatten(),
            () = lingered => None,
        };
        let Some(line) = line else { break };
        while calls.try_join_next().is_some() {}
        match Message::from_client(&line) {
            _ if line.is_blank() => {}
            Ok(Message::Request(id, order)) => {
                // Calls reach the server in the order in which they came, but for those that have to wait.
                let ((turn, turn_is_over), process, outlet) =
                    (oneshot::channel(), process.clone(), outlet.clone());
                calls.spawn(async move {
                    let has_left = || process.ended.is_cancelled();
                    process.serve(id, order, &outlet, Asker { turn: Some(turn), has_left: &has_left }).await;
                });
                let _ = turn_is_over.await;
            }
            Ok(Message::Notification(order)) => drop(process.notify(order).await),
            Ok(Message::Response(id, answer)) => drop(process.reply(id, answer).await),
            Err(malformed) if !line.has_method() && process.close_question(&malformed.id) => {
                let refused = process.guard.refuse(None, malformed.refusal()).await;
                process.send(Message::Response(malformed.id, Err(message::error(&refused)))).await;
            }
            Err(malformed) => drop(outlet.send(process.guard.refuse_malformed(malformed).await).await),
        }
    }
    process.part_with_client().await;
    calls.join_all().await;
}
