//! Runs rounds, and prints their figures and the verdict on each target.

use std::time::Duration;

use crate::load::{self, Sample, Work};
use crate::proxies::Proxy;
use crate::{Result, sorted};

pub struct Report {
    pub rounds: usize,
    pub round: Duration,
    verdicts: Vec<String>,
}

impl Report {
    pub fn new() -> Result<Self> {
        let setting = |name, usual: &str| std::env::var(name).unwrap_or(usual.into());
        let rounds = setting("ROUNDS", "3").parse::<std::num::NonZeroUsize>()?.get();
        let round = Duration::try_from_secs_f64(setting("SECONDS_PER_ROUND", "2").parse()?)?;
        println!("| Work | Proxy | CPU µs each | Per second | p50 ms | p99 ms |\n|---|---|--:|--:|--:|--:|");
        Ok(Self { rounds, round, verdicts: Vec::new() })
    }

    /// The samples of each proxy, which has that many connections.
    pub async fn in_turns<const N: usize>(
        &self,
        name: &str,
        work: Work,
        proxies: [(&Proxy, usize); N],
    ) -> Result<[Vec<Sample>; N]> {
        let mut all = [(); N].map(|()| Vec::new());
        for round in 0..=self.rounds {
            for ((proxy, connections), samples) in proxies.iter().zip(&mut all) {
                let sample = load::measure_with(
                    proxy,
                    work,
                    *connections,
                    self.round / if round == 0 { 4 } else { 1 },
                )
                .await;
                let sample = sample.map_err(|error| format!("{}: {error}", proxy.name))?;
                samples.extend((round > 0).then_some(sample));
            }
        }
        for ((proxy, _), samples) in proxies.iter().zip(&all) {
            // Half, since a peer keeps its latest lines in a buffer.
            let due = samples.iter().map(|sample| sample.requests).sum::<u64>() / 2;
            if proxy.route.is_proxy && proxy.logged_lines()? < due {
                return Err(format!("{} has not logged its work", proxy.name).into());
            }
            print(name, proxy, samples);
        }
        Ok(all)
    }

    /// For a difference that is small beside the machine's drift: both take their load at once, on the same core.
    pub async fn side_by_side(
        &self,
        name: &str,
        work: Work,
        [one, other]: [&Proxy; 2],
    ) -> Result<[Vec<Sample>; 2]> {
        let mut all = [Vec::new(), Vec::new()];
        for round in 0..=self.rounds {
            let pair = tokio::try_join!(
                load::measure(one, work, self.round),
                load::measure(other, work, self.round)
            )?;
            if round > 0 {
                all[0].push(pair.0);
                all[1].push(pair.1);
            }
        }
        print(name, one, &all[0]);
        print(&format!("{name}: the control"), other, &all[1]);
        Ok(all)
    }

    pub fn judge_cpu(&mut self, name: &str, ours: &[Sample], theirs: &[Sample], limit: f64) {
        self.judge(
            name,
            ours.iter().zip(theirs).map(|(ours, theirs)| ours.cpu_micros / theirs.cpu_micros),
            limit,
        );
    }

    pub fn judge(&mut self, name: &str, figures: impl IntoIterator<Item = f64>, limit: f64) {
        let figures = sorted(figures.into_iter());
        let [least, median, most] = [0, figures.len() / 2, figures.len() - 1].map(|index| figures[index]);
        let verdict = if median <= limit { "holds" } else { "misses" };
        let spread = if figures.len() > 1 { format!("{least:.3} to {most:.3}") } else { "one sample".into() };
        self.verdicts.push(format!("| {name} | {median:.3} | {spread} | {limit:.2} | {verdict} |"));
    }

    pub fn finish(self) {
        println!(
            "\n| Target | Median | Spread | At most | Verdict |\n|---|--:|--:|--:|---|\n{}",
            self.verdicts.join("\n")
        );
    }
}

fn print(name: &str, proxy: &Proxy, samples: &[Sample]) {
    let median = |figure: fn(&Sample) -> f64| sorted(samples.iter().map(figure))[samples.len() / 2];
    let (cpu, rate) = (median(|sample| sample.cpu_micros), median(|sample| sample.rate));
    let (p50, p99) = (median(|sample| sample.p50_millis), median(|sample| sample.p99_millis));
    println!("| {name} | {} | {cpu:.1} | {rate:.0} | {p50:.3} | {p99:.3} |", proxy.name);
}

pub fn note(name: &str, proxy: &Proxy, figure: f64) {
    println!("| {name}: {figure:.2} | {} | | | | |", proxy.name);
}
