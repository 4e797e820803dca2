//! egressd beside its peers, in one run. Start it with `benches/run`; docs/performance.md has the method.

#![allow(clippy::disallowed_methods, reason = "the load is a client")]

mod latency;
mod load;
mod origin;
mod others;
mod proxies;
mod replicas;
mod report;
mod rows;
mod scanning;
mod tools;
mod trail;

use rustix::thread::{CpuSet, sched_setaffinity};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let ports = origin::start(folder.path()).await?;
    if let Some(corpus) = std::env::var_os("CORPUS") {
        return scanning::main(folder.path(), ports, corpus.as_ref()).await;
    } else if std::env::var_os("TRAIL").is_some() {
        return trail::main(folder.path(), ports).await;
    }
    pin_to_second_core()?;
    let mut names: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if names.is_empty() {
        names = rows::NAMES.map(String::from).into();
    }
    let (mut report, mut failed) = (report::Report::new()?, Vec::new());
    for name in names {
        if let Err(error) = rows::run(&name, folder.path(), ports, &mut report).await {
            eprintln!("{name}: {error}");
            failed.push(name);
        }
    }
    report.finish();
    if failed.is_empty() { Ok(()) } else { Err(format!("not measured: {}", failed.join(", ")).into()) }
}

fn pin_to_second_core() -> Result<()> {
    let mut second_core = CpuSet::new();
    second_core.set(1);
    Ok(sched_setaffinity(None, &second_core)?)
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}
