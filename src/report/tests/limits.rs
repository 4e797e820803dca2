//! A report on a huge log holds only so much, and counts the rest.

use std::time::Duration;

use super::*;
use crate::audit::Record;

/// All are made from one event, as an event for each would take long.
fn refusals(policy: &Policy, texts: impl Iterator<Item = String>, mut visit: impl FnMut(&Exchange)) {
    let mut model = None;
    play(&events(policy, &["GET a.test/"]), |exchange| model = Some(exchange.clone()));
    texts.for_each(|text| visit(&Exchange { ask: ask(&text), ..model.clone().unwrap() }));
}

fn left_over(learner: Learner) -> Option<u64> {
    learner.finish().unwrap().remarks.iter().find(|remark| remark.detail.contains("too much to hold"))?.count
}

#[test]
fn learn_holds_only_so_many_hosts() {
    let none = policy(&[]);
    for (start, most) in [("CONNECT", 10_000), ("DNS", 5_000)] {
        let mut learner = Learner::new(&none, now());
        let texts = (0..=most).map(|number| format!("{start} h{number}.test:443"));
        refusals(&none, texts, |exchange| learner.add(exchange));
        assert_eq!(left_over(learner), Some(1), "{start}");
    }
}

#[test]
fn learn_holds_only_so_many_ports_and_requests() {
    let none = policy(&[]);
    let mut learner = Learner::new(&none, now());
    // Each host has a port and nine requests.
    let texts = (0..=27_000).map(|number| format!("GET h{}.test/p{}", number / 9, number % 9));
    refusals(&none, texts, |exchange| learner.add(exchange));
    assert_eq!(left_over(learner), Some(1));
}

#[test]
fn learn_holds_only_so_many_tools() {
    let none = policy(&[]);
    let mut learner = Learner::new(&none, now());
    let calls: Vec<_> = (0..=2000).map(|number| tools::call(&format!("t{number}"), json!({}))).collect();
    tools::play_calls(&calls, |exchange| learner.add(exchange));
    assert_eq!(left_over(learner), Some(1));
}

#[test]
fn replay_names_only_so_many_changes() {
    let wide = policy(&["host = '*.x.test'; wildcard = true"]);
    let mut replay = Replay::new(&wide, now());
    let texts = (0..10_002).map(|number| format!("GET https://h{number}.x.test/"));
    refusals(&policy(&[]), texts, |exchange| replay.add(exchange));
    let (named, rest): (Vec<_>, Vec<_>) =
        replay.finish().into_iter().partition(|change| change.host.is_some());
    assert_eq!((named.len(), rest.len(), rest[0].count), (10_000, 1, 2));
}

#[test]
fn with_one_agent_too_many_the_older_half_is_forgotten() {
    let mut agents = Agents::default();
    let mut list_after = |numbers: std::ops::Range<u64>| {
        for number in numbers {
            let time = now() + Duration::from_secs(number);
            let line = format!(r#"{{"time":"{time}","event":"dns","agent":"{number:06}"}}"#);
            agents.add(Record::parse(line).unwrap());
        }
        let listed = agents.list(&Default::default(), now());
        (listed.len(), listed[0].agent.parse().unwrap())
    };
    assert_eq!([0..100_000, 100_000..100_001].map(&mut list_after), [(100_000, 0), (50_000, 50_001)]);
}
