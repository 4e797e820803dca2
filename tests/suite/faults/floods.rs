//! HTTP/2 frames and DNS queries, as fast as they can be sent.

use std::io::Write;
use std::time::{Duration, Instant};

use super::agent::{Agent, query};
use super::frames::{self, CONTINUATION, HEADERS, PING, RESET, SETTINGS, frame};
use super::gauge::Gauge;
use super::{serve, size};
use crate::lab::Lab;

const CANCEL: [u8; 4] = [0, 0, 0, 8];

/// `flood` runs as another agent, and says what it has sent.
fn others_are_served_during(most_growth: f64, flood: impl Fn(&Agent) -> String + Sync) {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    let (gauge, began) = (Gauge::new(&gateway, &agent), Instant::now());
    let (mut slowest, mut rounds) = (Duration::ZERO, 0);
    let sent = std::thread::scope(|scope| {
        let flooding = scope.spawn(|| flood(&agent.neighbour()));
        while rounds == 0 || !flooding.is_finished() {
            (slowest, rounds) = (slowest.max(agent.assert_served()), rounds + 1);
            std::thread::sleep(Duration::from_millis(50));
        }
        flooding.join().unwrap()
    });
    let took = began.elapsed();
    gauge.settle();
    agent.assert_served();
    let memory = gauge.assert_grew_under(most_growth);
    println!("{sent} in {took:.1?}: another agent served {rounds} times, within {slowest:.1?}; {memory}");
    gateway.stop();
    lab.cli("log verify --state-dir state --sealed").ok();
}

#[test]
fn streams_that_are_reset_at_once() {
    others_are_served_during(48.0, |flooder| {
        let (host, connections) = (format!("a.test:{}", flooder.port), size(10, 1000));
        let pair = |it| [frames::request(it, &host, "/", &[]), frame(RESET, 0, it, &CANCEL)].concat();
        let burst: Vec<_> = (1..2000).step_by(2).flat_map(pair).collect();
        for _ in 0..connections {
            let mut stream = flooder.http2("a.test").unwrap();
            let _ = stream.write_all(&[&burst[..], &frame(PING, 0, 0, &[0; 8])].concat());
            while frames::read(&mut stream).is_ok_and(|frame| frame.kind != PING) {}
        }
        format!("{connections} connections of 1,000 resets")
    });
}

/// These get past a guard that counts only the streams that were never begun.
#[test]
fn streams_that_are_reset_once_they_have_begun() {
    others_are_served_during(48.0, |flooder| {
        let (host, count) = (format!("a.test:{}", flooder.port), size(500, 50_000));
        let (mut stream, ids) = (flooder.http2("a.test").unwrap(), Vec::from_iter((1..2 * count).step_by(2)));
        for batch in ids.chunks(10) {
            let requests = batch.iter().flat_map(|id| frames::request(*id, &host, "/events", &[]));
            let resets = batch.iter().flat_map(|id| frame(RESET, 0, *id, &CANCEL));
            let ping = frame(PING, 0, 0, &[0; 8]);
            for frames in [requests.chain(ping.clone()).collect::<Vec<_>>(), resets.chain(ping).collect()] {
                let _ = stream.write_all(&frames);
                let mut answers = std::iter::from_fn(|| frames::read(&mut stream).ok());
                // On a busy machine the gateway has not begun them yet, and that guard closes the connection.
                if !answers.any(|frame| frame.kind == PING) {
                    stream = flooder.http2("a.test").unwrap();
                    break;
                }
            }
        }
        format!("{count} resets")
    });
}

#[test]
fn frames_whose_answers_are_never_read_or_that_never_end() {
    others_are_served_during(16.0, |flooder| {
        let mut sent = 0;
        for (first, again) in [
            (vec![], frame(PING, 0, 0, &[0; 8])),
            (vec![], frame(SETTINGS, 0, 0, &[])),
            (frame(HEADERS, 0, 1, &[]), frame(CONTINUATION, 0, 1, &[])),
        ] {
            let (mut stream, burst) = (flooder.http2("a.test").unwrap(), again.repeat(1000));
            stream.sock.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
            stream.write_all(&first).unwrap();
            sent += (0..size(10, 2000)).take_while(|_| stream.write_all(&burst).is_ok()).count();
        }
        format!("{sent},000 PING, SETTINGS and CONTINUATION frames")
    });
}

#[test]
fn queries_from_many_addresses() {
    others_are_served_during(64.0, |flooder| {
        let (count, mut flooder) = (size(20_000, 2_000_000), flooder.clone());
        for batch in 0..count / 200 {
            flooder.address = [127, 1, (batch >> 8) as u8, batch as u8].into();
            let (socket, refused) = (flooder.datagrams().unwrap(), query(&format!("n{batch}.b.test")));
            let packets = [&refused[..], &query("a.test"), &refused[..15], &[0; 600]];
            packets.iter().cycle().take(200).for_each(|packet| _ = socket.send(packet));
        }
        format!("{count} datagrams from {} addresses", count / 200)
    });
}
