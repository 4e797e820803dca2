//! Whether sinks keep up with the proxy, and how soon a long log answers. Start it with `benches/run log`.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::load::{self, Work};
use crate::origin::Ports;
use crate::proxies::Proxy;
use crate::{Result, sorted};

const ROUNDS: usize = 5;
const EVENTS: u64 = 1_000_000;
const ADMIN: &str = "http://127.0.0.1:4002";
const SAMPLE_EVERY: Duration = Duration::from_millis(500);

pub async fn main(folder: &Path, ports: Ports) -> Result<()> {
    crate::pin_to_second_core()?;
    println!("| Sink | Requests per second | CPU µs per request | Most lag, s | Caught up after, s |");
    println!("|---|--:|--:|--:|--:|");
    for (kind, format) in [("webhook", "json"), ("splunk", "ocsf"), ("otlp", "json")] {
        let url = format!("http://127.0.0.1:{}/", ports.plain);
        let sink =
            format!("[[sinks]]\nkind = '{kind}'\nformat = '{format}'\nurl = '{url}'\ncredential = 'api'");
        let _ = std::fs::remove_dir_all(folder.join("4000"));
        let proxy = Proxy::egressd_with(folder, ports, 4000, "", &format!("{sink}\nevents = 'all'")).await?;
        print!("| {kind}, {format} ");
        keep_up(&proxy, ports).await?;
    }

    let _ = std::fs::remove_dir_all(folder.join("4000"));
    let (proxy, mut events) = (Proxy::egressd(folder, ports, 4000, "").await?, 0);
    while events < EVENTS {
        events +=
            2 * load::measure(&proxy, Work::Plain(ports.plain), Duration::from_secs(10)).await?.requests;
    }
    println!("\n| With {events} events in the log | Median ms | Most |\n|---|--:|--:|");
    let egressd = |words: &str| {
        let mut command = Command::new(crate::proxies::egressd_program());
        output(command.args(words.split(' ')).arg("--state-dir").arg(folder.join("4000/state")))
    };
    let token = egressd("token issue --role viewer")?;
    let page = |route: &str| -> Result<Value> {
        let url = format!("{ADMIN}/api/v1/{route}");
        Ok(serde_json::from_str(&output(curl(&url).args(["--oauth2-bearer", token.trim()]))?)?)
    };
    let newest = page("events?event=request&limit=1000")?;
    let since = newest["events"][999]["time"].as_str().ok_or("the page is short")?;
    time("`log show --since`, for the last 1,000 requests", || {
        Ok(egressd(&format!("log show --since {since}"))?.lines().count() >= 1000)
    })?;
    let start = Instant::now();
    time("The calls of the console's first page, one after another", || {
        ["login", "reviews", "chart"].into_iter().try_for_each(|route| page(route).map(drop))?;
        Ok(page("events?limit=200")?["events"][199].is_object())
    })?;
    while page("chart")?["complete"] != true {}
    println!("\nThe chart had counted them all after {:.1} s", start.elapsed().as_secs_f64());
    Ok(())
}

async fn keep_up(proxy: &Proxy, ports: Ports) -> Result<()> {
    let watch = tokio::task::spawn_blocking(|| {
        (0..40).try_fold(0f64, |most, _| {
            std::thread::sleep(SAMPLE_EVERY);
            Result::Ok(most.max(metric("lag_seconds")?))
        })
    });
    let sample = load::measure(proxy, Work::Plain(ports.plain), 40 * SAMPLE_EVERY).await?;
    // `measure` has waited a second already.
    let (start, events) = (Instant::now(), 2.0 * sample.requests as f64);
    while metric("delivered_total")? < events {
        if metric("failures_total")? + metric("rejected_total")? > 0.0 {
            return Err("the sink failed".into());
        }
        tokio::time::sleep(SAMPLE_EVERY).await;
    }
    let (after, lag) = (start.elapsed().as_secs() + 1, watch.await??);
    println!("| {:.0} | {:.0} | {lag} | {after} |", sample.rate, sample.cpu_micros);
    Ok(())
}

fn time(name: &str, mut work: impl FnMut() -> Result<bool>) -> Result<()> {
    let mut millis = Vec::new();
    for _ in 0..ROUNDS {
        let start = Instant::now();
        work()?.then_some(()).ok_or("the answer is short")?;
        millis.push(start.elapsed().as_secs_f64() * 1e3);
    }
    let millis = sorted(millis.into_iter());
    println!("| {name} | {:.0} | {:.0} |", millis[ROUNDS / 2], millis[ROUNDS - 1]);
    Ok(())
}

fn metric(name: &str) -> Result<f64> {
    let (text, name) = (output(&mut curl(&format!("{ADMIN}/metrics")))?, format!("egressd_sink_{name}{{"));
    let value = text.lines().find(|line| line.starts_with(&name)).and_then(|line| line.rsplit(' ').next());
    Ok(value.ok_or("there is no such metric")?.parse()?)
}

fn curl(url: &str) -> Command {
    let mut command = Command::new("curl");
    command.args(["--silent", "--fail", "--noproxy", "*", url]);
    command
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let text = output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into());
    text.ok_or_else(|| format!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr)).into())
}
