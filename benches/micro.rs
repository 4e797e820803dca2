//! The parts that every request passes through, each by itself. Start it with `benches/run micro`.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use egressd::{Ask, Chain, Config, Flags, Lexicon, Pace, Request, Screen};
use jiff::Timestamp;

const EVENT: &[u8] = br#"{"event":"request","id":"7f1b4a946aa6ff51","agent":"127.0.0.1","profile":"default","verdict":"allow","method":"GET","scheme":"https","host":"api.example.com","port":443,"path":"/v1/tickets/42","rule":"api.example.com:443","owner":"platform@example.com","policy":"12ca17b49af22894"}"#;

fn policy(criterion: &mut Criterion) {
    for entries in [10, 100_000] {
        let config = load(entries);
        let (profile, now) = (&config.policy.profiles()[0], Timestamp::now());
        for (verdict, url) in [("allow", "https://h7.bench.test/item"), ("deny", "https://other.test/item")] {
            let ask = Ask::Request(Request::from_url(http::Method::GET, url).expect("a URL"));
            assert_eq!(profile.decide(&ask, now).is_ok(), verdict == "allow");
            criterion.bench_function(&format!("policy/{verdict}/{entries}"), |bencher| {
                bencher.iter(|| profile.decide(black_box(&ask), now));
            });
        }
    }
}

fn load(entries: usize) -> Config {
    let folder = tempfile::tempdir().expect("a folder");
    let entry = |n| format!("[[allow]]\nhost = 'h{n}.bench.test'\nowner = 'bench'\nreason = 'bench'\n");
    let write = |name, text: String| std::fs::write(folder.path().join(name), text).expect("room");
    write("allow.toml", (0..entries).map(entry).collect());
    write("egressd.toml", "allowlists = ['allow.toml']".into());
    let mut flags = Flags::default();
    flags.place.config = Some(folder.path().join("egressd.toml"));
    Config::load(&flags).0.unwrap_or_else(|problems| panic!("{problems}"))
}

fn scanning(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("scan");
    let (prose, hashes) = (include_bytes!("../LICENSE"), include_bytes!("../Cargo.lock"));
    for (name, body) in [("1 KiB", &prose[..1024]), ("prose", prose), ("lock file", hashes)] {
        let scan = || Screen::new(Lexicon::default(), &[]).push(black_box(body), Pace::End).fault.is_none();
        assert!(scan(), "{name} was not scanned to its end");
        group.throughput(Throughput::Bytes(body.len() as u64));
        group.bench_function(name, |bencher| bencher.iter(scan));
    }
}

fn audit_chain(criterion: &mut Criterion) {
    let (mut chain, mut line) = (Chain::new("bench", "20260101-000000-000000-0000"), Vec::new());
    criterion.bench_function("audit/append", |bencher| {
        bencher.iter(|| {
            line.clear();
            chain.append(black_box(&mut line), black_box(EVENT));
        });
    });
}

criterion_group!(benches, policy, scanning, audit_chain);
criterion_main!(benches);
