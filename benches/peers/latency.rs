//! The time that an idle proxy adds, to a request and to an event of a stream.

use std::path::Path;
use std::time::{Duration, Instant};

use http::Request;
use http_body_util::BodyExt;

use crate::load::{self, Client, Route, Work};
use crate::origin::{EPOCH, Ports, host};
use crate::proxies::{FIRST_PEER_PORT, Proxy};
use crate::report::{Report, note};
use crate::{Result, sorted};

pub const SAMPLES: usize = 200;
/// Long enough for the proxy to fall asleep.
pub const PAUSE: Duration = Duration::from_millis(2);

pub async fn run(folder: &Path, ports: Ports, ours: &Proxy, report: &mut Report) -> Result<()> {
    let (squid, direct) =
        (Proxy::squid(folder, ports, FIRST_PEER_PORT, false, 10).await?, ours.route.straight_to(ports.plain));
    for (title, is_stream) in [("a request", false), ("a streamed event", true)] {
        let micros = async |route| {
            if is_stream { of_events(route, ports).await } else { of_requests(route, ports).await }
        };
        let mut rounds = Vec::new();
        for _ in 0..report.rounds.max(7) {
            let bare = micros(&direct).await?;
            rounds.push([micros(&ours.route).await? - bare, micros(&squid.route).await? - bare]);
        }
        for (index, proxy) in [ours, &squid].into_iter().enumerate() {
            note(&format!("µs added to {title}"), proxy, median(rounds.iter().map(|round| round[index])));
        }
        report.judge(
            &format!("Time added to {title}, over Squid's"),
            rounds.iter().map(|[us, them]| us / them.max(1.0)),
            1.0,
        );
    }
    Ok(())
}

async fn of_requests(route: &Route, ports: Ports) -> Result<f64> {
    let work = Work::Plain(ports.plain);
    let (mut client, mut micros) = (Client::open(route, work).await?, Vec::new());
    for _ in 0..SAMPLES {
        tokio::time::sleep(PAUSE).await;
        let sent = Instant::now();
        client.step(route, work).await?;
        micros.push(sent.elapsed().as_secs_f64() * 1e6);
    }
    Ok(median(micros.into_iter()))
}

/// Each event says when the origin, which is this process, wrote it.
async fn of_events(route: &Route, ports: Ports) -> Result<f64> {
    let authority = format!("{}:{}", host(0), ports.plain);
    let target = if route.is_proxy { format!("http://{authority}/events") } else { "/events".into() };
    let mut client = load::connect_to(route, Work::Plain(ports.plain), 0).await?;
    let mut response =
        client.send_request(Request::get(target).header("host", authority).body(String::new())?).await?;
    let mut micros = Vec::new();
    while let Some(frame) = response.frame().await {
        let (now, data) = (EPOCH.elapsed().as_secs_f64(), frame?.into_data().unwrap_or_default());
        for time in str::from_utf8(&data)?.lines().filter_map(|line| line.strip_prefix("data: ")) {
            micros.push((now - time.parse::<f64>()?) * 1e6);
        }
    }
    if micros.len() == SAMPLES { Ok(median(micros.into_iter())) } else { Err("a stream lost events".into()) }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let values = sorted(values);
    values[values.len() / 2]
}
