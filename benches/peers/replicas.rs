//! What a store costs, how soon a block spreads, and what 100,000 agents take.

use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::load::{Client, Work};
use crate::origin::Ports;
use crate::proxies::{Proxy, egressd_program, own_folder, peer};
use crate::report::{Report, note};
use crate::{Result, sorted};

const AGENTS: usize = 100_000;
const LINGERING: usize = 2000;
const BLOCKS: usize = 20;
const STORE: &str = "[store]\nurl = 'redis://127.0.0.1:5010'\n";
const BUDGET: &str =
    "[profiles.fleet]\nallowlists = ['allow.toml']\nclients = ['127.0.0.0/9']\nupload_budget = '10GiB'";

pub async fn run(folder: &Path, ports: Ports, alone: &Proxy, report: &mut Report) -> Result<()> {
    let mut redis = peer("usr/bin/redis-server", &own_folder(folder, 5010)?)?;
    redis.args(["--port", "5010", "--bind", "127.0.0.1", "--save", ""]);
    let store = Proxy::start("Redis", 5010, redis, &folder.join("origin-ca.pem")).await?;
    let (budgeted, work) = (format!("{STORE}{BUDGET}"), Work::Plain(ports.plain));
    let replica = |port, tables| Proxy::egressd_with(folder, ports, port, "", tables);
    let replicas =
        [replica(4010, STORE).await?, replica(4020, &budgeted).await?, replica(4030, STORE).await?];
    for (name, replica) in ["A store", "A store and a budget"].into_iter().zip(&replicas) {
        let [with, without] = report.side_by_side(name, work, [replica, alone]).await?;
        report.judge_cpu(&format!("{name}, CPU over none"), &with, &without, 1.1);
    }

    let mut delays = Vec::new();
    for _ in 0..BLOCKS {
        delays.push(spread(folder, "block", &replicas, work).await?);
        spread(folder, "unblock", &replicas, work).await?;
    }
    let delays = sorted(delays.into_iter());
    note("A block reaches three replicas, median ms", alone, delays[BLOCKS / 2] * 1e3);
    report.judge("A block reaches three replicas, most seconds", [delays[BLOCKS - 1]], 1.0);
    drop(replicas);

    crowd("100,000 agents", &replica(4010, STORE).await?, &store, work).await?;
    crowd("100,000 agents with budgets", &replica(4010, &budgeted).await?, &store, work).await?;
    linger(&replica(4040, STORE).await?, Work::Inspected(ports.tls), &folder.join("4040/state/audit")).await
}

/// Each agent makes a request, and keeps its inspected connection, as the gateway does the one to the origin.
async fn linger(replica: &Proxy, work: Work, log: &Path) -> Result<()> {
    replica.route.agents.store(LINGERING, Ordering::Relaxed);
    let (before, mut clients) = (replica.private_mib()?, Vec::new());
    for _ in 0..LINGERING {
        let mut client = Client::open(&replica.route, work).await?;
        client.step(&replica.route, work).await?;
        clients.push(client);
    }
    let each = (replica.private_mib()? - before) * 1024.0 / LINGERING as f64;
    let logged = || log.read_dir()?.map(|file| Ok(file?.metadata()?.len())).sum::<std::io::Result<u64>>();
    let before = logged()?;
    for client in &mut clients {
        client.step(&replica.route, work).await?;
    }
    note("KiB per idle inspected connection, with its origin's", replica, each);
    note("Bytes of log per request", replica, (logged()? - before) as f64 / LINGERING as f64);
    Ok(())
}

/// The seconds from the start of the command, on the first replica, until it holds on all.
async fn spread(folder: &Path, word: &str, replicas: &[Proxy], work: Work) -> Result<f64> {
    let mut command = tokio::process::Command::new(egressd_program());
    command.args(["agents", word, "127.0.0.1", "--config"]).arg(folder.join("4010/egressd.toml"));
    let (began, mut command) = (Instant::now(), command.stderr(Stdio::null()).spawn()?);
    for Proxy { route, .. } in replicas {
        while Client::open(route, work).await?.step(route, work).await.is_ok() == (word == "block") {
            if began.elapsed().as_secs() > 10 {
                return Err(format!("`agents {word}` did not take hold").into());
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
    let took = began.elapsed().as_secs_f64();
    Ok(command.wait().await?.success().then_some(took).ok_or("the command failed")?)
}

/// Each agent connects from an address of its own, and makes its first request.
async fn crowd(name: &str, replica: &Proxy, store: &Proxy, work: Work) -> Result<()> {
    replica.route.agents.store(AGENTS, Ordering::Relaxed);
    let usage = |server: &Proxy| Result::Ok((server.cpu_time()?, server.private_mib()?));
    let before = [usage(replica)?, usage(store)?];
    let arrive = async |_| {
        for _ in 0..AGENTS / 8 {
            let mut client = Client::open(&replica.route, work).await?;
            client.step(&replica.route, work).await?;
        }
        Result::Ok(())
    };
    futures_util::future::try_join_all((0..8).map(arrive)).await?;
    for (server, (cpu, mebibytes)) in [replica, store].into_iter().zip(before) {
        let now = usage(server)?;
        note(&format!("{name}, CPU µs each"), server, (now.0 - cpu).as_secs_f64() * 1e6 / AGENTS as f64);
        note(&format!("{name}, KiB each"), server, (now.1 - mebibytes) * 1024.0 / AGENTS as f64);
    }
    Ok(())
}
