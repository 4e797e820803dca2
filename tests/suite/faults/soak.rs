//! A long time at a modest rate.

use std::time::Duration;

use super::agent::{Agent, Way};
use super::gauge::Gauge;
use super::load::Load;
use super::serve;
use crate::lab::Lab;

const MINUTES: usize = 20;

#[test]
#[ignore = "it takes 20 minutes; tests/faults runs it"]
fn memory_and_descriptors_stay_flat() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    let gauge = Gauge::new(&gateway, &agent);
    let load = Load::start(&agent, &Way::ALL, Duration::from_millis(25), 500);
    let medians = (1..=MINUTES).map(|minute| {
        let sample = |_| {
            std::thread::sleep(Duration::from_secs(1));
            (gauge.own_memory(), gauge.descriptors())
        };
        let (mut memory, mut descriptors): (Vec<_>, Vec<_>) = (0..60).map(sample).unzip();
        memory.sort_by(f64::total_cmp);
        descriptors.sort();
        println!("minute {minute}: {:.1} MiB and {} descriptors", memory[30], descriptors[30]);
        (memory[30], descriptors[30])
    });
    let medians: Vec<_> = medians.collect();
    let (answered, failures) = load.finish();
    assert_eq!(failures, [""; 0]);
    println!("{answered} requests in {MINUTES} minutes, and none failed");

    // By then the caches are full. 2 MiB is some ten bytes for each later request.
    let ((early_memory, early_descriptors), (memory, descriptors)) = (medians[4], medians[MINUTES - 1]);
    assert!(memory < early_memory + 2.0 && descriptors <= early_descriptors + 4);
    gauge.assert_recovers(&agent);
    gateway.stop();
    lab.cli("log verify --state-dir state --sealed").ok();
}
