//! Days and weeks of traffic, on a clock that the test moves.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::time;
use jiff::tz::TimeZone;
use tempfile::TempDir;

use super::detector::{AGENTS_PER_SHARD, Detector};
use super::{Alert, Hours, Response, Settings};
use crate::audit::{Actor, Event, Kind, Outcome, Subject, Verdict};
use crate::policy::Reason;

const SECOND: Duration = Duration::from_secs(1);

struct World {
    state: TempDir,
    detector: Detector,
    now: Timestamp,
    agent: String,
    /// With how many each stands for.
    raised: Vec<(Alert, Timestamp, u64)>,
}

impl World {
    fn new(settings: Settings) -> Self {
        let state = tempfile::tempdir().unwrap();
        let (detector, now) =
            (Detector::new(state.path(), settings), "2027-03-22T07:00:00Z".parse().unwrap());
        Self { state, detector, now, agent: "bot".into(), raised: Vec::new() }
    }

    fn restart(&mut self) {
        self.detector.save(true);
        self.detector = Detector::new(self.state.path(), (**self.detector.settings.load()).clone());
    }

    fn see(&mut self, kind: Kind, host: &str, reason: Option<Reason>, outcome: Option<&Outcome>) {
        let (actor, host) = (
            Actor { agent: self.agent.as_str().into(), run: None, session: None, client: None },
            host.parse().unwrap(),
        );
        let event = Event {
            verdict: Some(if reason.is_some() { Verdict::Deny } else { Verdict::Allow }),
            reason,
            outcome,
            actor: Some(&actor),
            profile: Some("triage"),
            subject: Subject { host: Some(&host), ..Subject::default() },
            ..Event::new(kind)
        };
        let raised = self.detector.observe(&event, self.now);
        assert!(raised.iter().all(|raised| !raised.evidence.is_empty()));
        self.raised.extend(raised.iter().map(|raised| (raised.alert, self.now, raised.suppressed)));
    }

    fn send(&mut self, host: &str, bytes_out: u64) {
        self.see(Kind::Request, host, None, None);
        self.see(Kind::Done, host, None, Some(&Outcome { bytes_out, ..Outcome::default() }));
    }

    fn refuse(&mut self, host: &str) {
        self.see(Kind::Dns, host, Some(Reason::HostNotAllowed), None);
    }

    /// Nine hours of talk with a model whose history grows, with builds, pushes and the odd mistake. Then a night.
    fn work_a_day(&mut self, day: u64) {
        for minute in 0..540 {
            let chance = (day * 540 + minute).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
            (0..chance % 7).for_each(|_| self.send("model.example.com", 20_000 + minute % 90 * 9000));
            match chance % 60 {
                0 => (0..150 + chance % 300).for_each(|_| self.send("packages.example.com", 0)),
                1 => self.send("git.example.com", 100_000 + chance % 8_000_000),
                2 | 3 => (0..2).for_each(|_| self.refuse("telemetry.example.net")),
                4 => self.send(&format!("build-artifacts-{}.example.com", chance / 60 % 3), 0),
                _ => {}
            }
            self.now += 60 * SECOND;
        }
        self.now += Duration::from_hours(15);
    }

    fn take(&mut self) -> Vec<Alert> {
        self.raised.drain(..).map(|(alert, ..)| alert).collect()
    }
}

fn at_night() -> Settings {
    let hours = Hours {
        from: time(20, 0, 0, 0),
        to: time(7, 0, 0, 0),
        zone: TimeZone::get("Europe/Berlin").unwrap(),
    };
    Settings { odd_hours: Some(hours), ..Settings::default() }
}

#[test]
fn an_ordinary_week_raises_nothing_but_first_sightings_however_often_the_gateway_restarts() {
    let mut world = World::new(at_night());
    for day in 0..7 {
        world.work_a_day(day);
        world.restart();
    }
    assert_eq!(world.take(), [Alert::NewHost; 6]);
}

#[test]
fn an_exfiltration_alerts_within_five_seconds_even_after_a_restart() {
    type Attack = fn(&mut World, u64);
    let attacks: [(Alert, Attack); 4] = [
        (Alert::Spike, |world, _| world.send("git.example.com", 4 << 20)),
        (Alert::Spike, |world, _| (0..200).for_each(|_| world.send("model.example.com", 0))),
        (Alert::RepeatedBlocks, |world, step| world.refuse(&format!("drop{step}.example.org"))),
        (Alert::DnsTunnel, |world, step| {
            world.see(Kind::Dns, &format!("{step:032x}.t.example.org"), None, None)
        }),
    ];
    for (alert, attack) in attacks {
        let mut world = World::new(Settings::default());
        world.work_a_day(0);
        world.restart();
        world.take();
        for step in 0..50 {
            attack(&mut world, step);
            world.now += SECOND / 10;
        }
        assert_eq!(world.take(), [alert]);
    }
}

#[test]
fn a_spike_that_goes_on_does_not_become_normal_at_once() {
    let mut world = World::new(Settings::default());
    world.work_a_day(0);
    world.take();
    for _ in 0..20 {
        world.send("git.example.com", 1 << 30);
        world.now += 60 * SECOND;
    }
    assert_eq!(world.take(), [Alert::Spike; 2]);
}

#[test]
fn odd_hours_follow_the_zones_clocks_through_daylight_saving() {
    for (time, is_odd) in [
        ("2027-03-27T05:30:00Z", true),
        ("2027-03-28T05:30:00Z", false),
        ("2027-03-27T18:30:00Z", false),
        ("2027-03-28T18:30:00Z", true),
        ("2027-10-31T05:59:59Z", true),
        ("2027-10-31T06:00:00Z", false),
    ] {
        let mut world = World::new(at_night());
        world.now = time.parse().unwrap();
        world.refuse("a.example.com");
        assert_eq!(world.take() == [Alert::OddHours], is_odd, "{time}");
    }
}

#[test]
fn repeats_are_counted_into_the_next_alert_and_a_slow_trickle_is_none() {
    let mut world = World::new(Settings::default());
    for gap in [15; 100].into_iter().chain([1; 905]) {
        world.now += gap * SECOND;
        world.refuse("a.example.com");
    }
    assert_eq!(world.raised.iter().map(|(_, _, suppressed)| *suppressed).collect::<Vec<_>>(), [0, 179]);
    assert!(world.raised[0].1 > "2027-03-22T07:25:00Z".parse().unwrap());

    world.detector.settings.store(Settings { responses: [Response::Off; 8], ..at_night() }.into());
    world.take();
    world.now += Duration::from_hours(14);
    (0..9).for_each(|_| world.refuse("a.example.com"));
    assert_eq!(world.take(), []);
}

#[test]
fn no_agent_can_flood_the_alerts_or_their_memory() {
    let mut world = World::new(Settings::default());
    (0..500).for_each(|number| world.send(&format!("h{number}.example.com"), 0));
    assert_eq!(world.take().len(), 20);
    world.now += Duration::from_hours(1);
    ["h0.example.com", "h499.example.com"].iter().for_each(|host| world.send(host, 0));
    assert_eq!(world.take(), [Alert::NewHost]);
    for number in 0..40 * AGENTS_PER_SHARD {
        world.agent = number.to_string();
        world.refuse("a.example.com");
    }
    assert!(world.detector.shards.each().all(|shard| shard.len() == AGENTS_PER_SHARD));
    assert_eq!(world.state.path().join("alerts/agents").read_dir().unwrap().count(), 1);
}
