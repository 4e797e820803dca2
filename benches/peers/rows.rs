//! The comparisons, and their targets.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::load::{self, CONNECTIONS, Client, Work};
use crate::origin::{AUTHORIZED, BULK, HOSTS, Ports};
use crate::proxies::{FIRST_PEER_PORT, Proxy};
use crate::report::{Report, note};
use crate::{Result, others, sorted};

pub const NAMES: [&str; 14] = [
    "http",
    "tunnels",
    "bulk",
    "inspected",
    "handshakes",
    "download",
    "dns",
    "memory",
    "entries",
    "latency",
    "growth",
    "credential",
    "tools",
    "replicas",
];
const IDLE_TUNNELS: usize = 5000;
const MANY_ENTRIES: usize = 100_000;

pub async fn run(name: &str, folder: &Path, ports: Ports, report: &mut Report) -> Result<()> {
    let egressd = |port, keys, hosts| Proxy::egressd_of(folder, ports, port, (keys, ""), hosts);
    let squid = |bumps, hosts| Proxy::squid(folder, ports, FIRST_PEER_PORT, bumps, hosts);
    let ours = &egressd(4000, "", if name == "handshakes" { HOSTS } else { 10 }).await?;
    let (plain, inspected) = (Work::Plain(ports.plain), Work::Inspected(ports.tls));
    match name {
        "http" | "tunnels" => {
            let (squid, server) =
                (squid(false, 10).await?, others::traffic_server(folder, ports, 5010).await?);
            let (title, work, port, limit) = match name {
                "http" => ("Plain HTTP", plain, ports.plain, 1.0),
                _ => ("New tunnel", Work::Tunnels(ports.echo), ports.echo, 2.0 / 3.0),
            };
            // It parses nothing, so it shows what the kernel alone costs.
            let relay = others::haproxy(folder, port, 5020, false).await?;
            let [us, squid, server, _] =
                report.in_turns(title, work, [ours, &squid, &server, &relay].map(usual)).await?;
            if name == "http" {
                report.judge_cpu(&format!("{title}, CPU over Squid's"), &us, &squid, 1.0 / 3.0);
            }
            report.judge_cpu(&format!("{title}, CPU over Traffic Server's"), &us, &server, limit);
        }
        "bulk" => {
            let relay = others::haproxy(folder, ports.echo, 5010, true).await?;
            let [us, them] = report
                .in_turns("32 MiB through a tunnel", Work::Bulk(ports.echo), [(ours, 2), (&relay, 2)])
                .await?;
            for (proxy, samples) in [(ours, &us), (&relay, &them)] {
                let micros = sorted(samples.iter().map(|sample| sample.cpu_micros))[samples.len() / 2];
                note("Bulk, CPU s per GiB", proxy, micros / 1e6 * f64::from(1 << 30) / BULK.len() as f64);
            }
            report.judge_cpu("Bulk tunnel, CPU over HAProxy's", &us, &them, 1.15);
        }
        "inspected" => {
            let [us, them] = report
                .in_turns("Inspected HTTPS", inspected, [ours, &squid(true, 10).await?].map(usual))
                .await?;
            report.judge_cpu("Inspected HTTPS, CPU over Squid's", &us, &them, 1.0 / 3.0);
        }
        "handshakes" => {
            let squid = squid(true, HOSTS).await?;
            // Each host once, so that every connection needs a new certificate.
            let mut first = [0.0; 2];
            for (proxy, micros) in [ours, &squid].into_iter().zip(&mut first) {
                let before = proxy.cpu_time()?;
                for _ in 0..HOSTS {
                    Client::Passing.step(&proxy.route, Work::Handshakes(ports.tls, HOSTS)).await?;
                }
                *micros = (proxy.cpu_time()? - before).as_secs_f64() * 1e6 / HOSTS as f64;
                note("First connection to a host, CPU µs", proxy, *micros);
            }
            report.judge(
                "First inspected connection to a host, CPU over Squid's",
                [first[0] / first[1]],
                0.1,
            );
            for (title, hosts) in
                [("New inspected connection", 1), ("New inspected connection, 1,000 hosts", HOSTS)]
            {
                let [us, them] = report
                    .in_turns(title, Work::Handshakes(ports.tls, hosts), [(ours, 8), (&squid, 8)])
                    .await?;
                report.judge_cpu(&format!("{title}, CPU over Squid's"), &us, &them, 0.1);
            }
        }
        "download" => {
            let [us, them] = report
                .in_turns(
                    "32 MiB, inspected",
                    Work::Download(ports.tls),
                    [(ours, 2), (&squid(true, 10).await?, 2)],
                )
                .await?;
            report.judge(
                "Inspected download, Squid's rate over ours",
                us.iter().zip(&them).map(|(us, them)| them.rate / us.rate),
                0.5,
            );
        }
        "dns" => {
            let (dnsmasq, unbound) =
                (others::dnsmasq(folder, 5010).await?, others::unbound(folder, 5020).await?);
            let [us, dnsmasq, unbound] =
                report.in_turns("Cached DNS", Work::Dns, [ours, &dnsmasq, &unbound].map(usual)).await?;
            report.judge_cpu("Cached DNS, CPU over dnsmasq's", &us, &dnsmasq, 1.0);
            report.judge_cpu("Cached DNS, CPU over unbound's", &us, &unbound, 1.0);
        }
        "memory" => {
            let (at_rest, each) = memory(ours, ports).await?;
            report.judge("MiB at rest", [at_rest], 15.0);
            report.judge("KiB per idle tunnel", [each], 5.0);
            memory(&squid(false, 10).await?, ports).await?;
        }
        "entries" => {
            let (large, squid) = (egressd(4010, "", MANY_ENTRIES).await?, squid(false, MANY_ENTRIES).await?);
            for proxy in [&large, &squid] {
                note("100,000 entries, s to start", proxy, proxy.start_up.as_secs_f64());
                note("100,000 entries, MiB", proxy, proxy.resident_mib()?);
            }
            report.judge(
                "100,000 entries, start over Squid's",
                [large.start_up.div_duration_f64(squid.start_up)],
                1.0,
            );
            [&large, ours].iter().for_each(|proxy| proxy.route.hosts.store(10, Ordering::Relaxed));
            let [many, few] = report.side_by_side("100,000 entries", plain, [&large, ours]).await?;
            report.judge_cpu("100,000 entries, CPU over ten's", &many, &few, 1.05);
            // A reload shares its core with the load, so it takes longer than a start.
            let span = report.round.max(8 * large.start_up);
            let calm = load::measure(&large, plain, span).await?.most_millis;
            let reload = async {
                tokio::time::sleep(span / 10).await;
                large.reload()?;
                tokio::time::sleep(span * 8 / 10).await;
                Result::Ok(large.has_said("reloaded").then_some(()).ok_or("the reload outlasted the load")?)
            };
            let reloading = tokio::try_join!(load::measure(&large, plain, span), reload)?.0.most_millis;
            note("Longest request, ms", &large, calm);
            note("Longest request during a reload, ms", &large, reloading);
            report.judge("A reload, longest request over that without", [reloading / calm], 2.0);
        }
        "latency" => crate::latency::run(folder, ports, ours, report).await?,
        "growth" => {
            let (crowded, quiet) = (egressd(4030, "", 10).await?, egressd(4040, "", 10).await?);
            crowded.route.agents.store(30, Ordering::Relaxed);
            quiet.route.agents.store(3, Ordering::Relaxed);
            let [many, few] = report.side_by_side("30 agents", plain, [&crowded, &quiet]).await?;
            report.judge_cpu("Ten times the agents, CPU per request", &many, &few, 1.1);
            drop((crowded, quiet));
            let [many, few] = report
                .in_turns("320 connections, then 32", plain, [(ours, 10 * CONNECTIONS), usual(ours)])
                .await?;
            report.judge_cpu("Ten times the connections, CPU per request", &many, &few, 1.1);
            let [many, few] = report
                .side_by_side(
                    "100 entries",
                    plain,
                    [&egressd(4010, "", 100).await?, &egressd(4020, "", 10).await?],
                )
                .await?;
            report.judge_cpu("Ten times the entries, CPU per request", &many, &few, 1.1);
            let (long, short) = (egressd(4010, "", 10).await?, egressd(4020, "", 10).await?);
            // Side by side, each gets half of the core, and so half as many requests as here.
            load::measure(&long, plain, report.round * 5 * (report.rounds as u32 + 1)).await?;
            let [long, short] =
                report.side_by_side("A log ten times as long", plain, [&long, &short]).await?;
            report.judge_cpu("Ten times the log, CPU per request", &long, &short, 1.1);
        }
        "credential" => {
            let [with, without] = report
                .side_by_side(
                    "With a credential",
                    inspected,
                    [&egressd(4010, "credential = 'api'", 10).await?, ours],
                )
                .await?;
            if AUTHORIZED.swap(0, Ordering::Relaxed) < with.iter().map(|sample| sample.requests).sum() {
                return Err("a request arrived without its credential".into());
            }
            report.judge_cpu("A credential, CPU over none", &with, &without, 1.1);
        }
        "tools" => crate::tools::run(folder, ports, ours, report).await?,
        "replicas" => crate::replicas::run(folder, ports, ours, report).await?,
        _ => return Err(format!("the rows are {}", NAMES.join(", ")).into()),
    }
    Ok(())
}

fn usual(proxy: &Proxy) -> (&Proxy, usize) {
    (proxy, CONNECTIONS)
}

/// MiB at rest, and KiB for each idle tunnel.
async fn memory(proxy: &Proxy, ports: Ports) -> Result<(f64, f64)> {
    tokio::time::sleep(Duration::from_secs(1)).await;
    note("MiB at rest that are no file's pages", proxy, proxy.private_mib()?);
    let (at_rest, work, mut tunnels) = (proxy.resident_mib()?, Work::Echo(ports.echo), Vec::new());
    for _ in 0..IDLE_TUNNELS {
        tunnels.push(Client::open(&proxy.route, work).await?);
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    let each = (proxy.resident_mib()? - at_rest) * 1024.0 / IDLE_TUNNELS as f64;
    // One that was closed would cost nothing.
    for tunnel in &mut tunnels {
        tunnel.step(&proxy.route, work).await?;
    }
    note("MiB at rest", proxy, at_rest);
    note("KiB per idle tunnel", proxy, each);
    Ok((at_rest, each))
}
