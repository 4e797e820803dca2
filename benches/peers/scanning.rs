//! What scanning costs, and how often it finds something in ordinary files. Start it with `benches/run scan`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use egressd::{Lexicon, Pace, Screen};
use futures_util::stream;
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::json;

use crate::load::{self, Work};
use crate::origin::Ports;
use crate::proxies::Proxy;
use crate::{Result, sorted};

const ROUNDS: usize = 9;
const SAMPLE: usize = 16 << 20;
const RECORD: usize = 16 << 10;
/// An encrypted zip entry. Under `on_secret = "log"`, the rest of such a body passes unscanned.
const UNSCANNABLE: &[u8] = b"PK\x03\x04\x14\0\x01\0\x08\0................\x01\0\0\0a";
const WORST: [(&str, &[u8]); 8] = [
    ("Hex that decodes to itself", b"3"),
    ("Database URLs with no end", b"redis://a:"),
    ("Token prefixes", b"AKIA"),
    ("Runs that are base64, base32 and hex at once", b"A2b3A2b3A2b3A2b3A2b3A2b3A2b3A2b3A2b3A2b3 "),
    ("Base64 with one letter a line", b"A\n"),
    ("One escape a word", b"%41 "),
    ("Key headers", b"-----BEGIN PRIVATE KEY-----"),
    ("False starts of zlib", b"x\x01 followed by"),
];

pub async fn main(folder: &Path, ports: Ports, corpus: &Path) -> Result<()> {
    let proxy = Proxy::egressd(folder, ports, 4000, "on_secret = 'log'\nmax_upload = '2GiB'").await?;
    crate::pin_to_second_core()?;
    let (files, samples) = (files_under(corpus), samples(corpus)?);

    tokio::time::sleep(Duration::from_secs(1)).await;
    let at_rest = proxy.resident_mib()?;
    upload(&proxy, ports, b"", &samples[0].1, (1 << 30) / SAMPLE).await?;
    println!("A 1 GiB upload adds {:.1} MiB at its peak\n", proxy.peak_mib()? - at_rest);

    println!(
        "| Body | Upload, CPU ms per MiB | Scanning | Scanning over upload | Middle half |\n|---|--:|--:|--:|--:|"
    );
    for (name, sample) in &samples {
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let bare = upload(&proxy, ports, UNSCANNABLE, sample, 8).await?;
            rounds.push((bare, upload(&proxy, ports, b"", sample, 8).await? - bare));
        }
        let [bare, scan] = [|(bare, _)| bare, |(_, scan)| scan]
            .map(|pick: fn((f64, f64)) -> f64| sorted(rounds.iter().copied().map(pick))[ROUNDS / 2]);
        let ratios = sorted(rounds.iter().map(|(bare, scan)| scan / bare));
        let [low, median, high] = [1, 2, 3].map(|quarter| ratios[ROUNDS * quarter / 4]);
        println!("| {name} | {bare:.2} | {scan:.2} | {median:.2} | {low:.2} to {high:.2} |");
    }

    println!("\n| Worst input | CPU ms per MiB, of 2 MiB | Of 20 MiB |\n|---|--:|--:|");
    for (name, unit) in WORST {
        let cost = |mebibytes: usize| {
            let (body, began) = (unit.repeat((mebibytes << 20) / unit.len()), Instant::now());
            let is_refused = scan(&body).contains(&"unscannable");
            format!(
                "{:.0}{}",
                began.elapsed().as_secs_f64() * 1e3 / mebibytes as f64,
                if is_refused { ", refused" } else { "" }
            )
        };
        println!("| {name} | {} | {} |", cost(2), cost(20));
    }

    let (mut size, mut hits) = (0, BTreeMap::<_, Vec<_>>::new());
    for path in &files {
        let content = fs::read(path)?;
        size += content.len();
        let mut kinds = scan(&content);
        kinds.sort_unstable();
        kinds.dedup();
        kinds.into_iter().for_each(|kind| hits.entry(kind).or_default().push(path));
    }
    println!("\nIn {} files of {} MB:", files.len(), size / 1_000_000);
    for (kind, paths) in hits {
        println!("{kind} in {}", paths.len());
        paths.iter().for_each(|path| println!("  {}", path.strip_prefix(corpus).unwrap_or(path).display()));
    }
    Ok(())
}

/// Returns the proxy's CPU time, in milliseconds per MiB.
async fn upload(
    proxy: &Proxy,
    ports: Ports,
    lead: &'static [u8],
    sample: &Bytes,
    times: usize,
) -> Result<f64> {
    let (size, pieces) = (
        lead.len() + sample.len() * times,
        [Bytes::from(lead)].into_iter().chain(vec![sample.clone(); times]),
    );
    let body = StreamBody::new(stream::iter(pieces.map(|piece| Ok::<_, Infallible>(Frame::data(piece)))));
    let request = Request::post("/item")
        .header("host", format!("{}:{}", crate::origin::host(0), ports.tls))
        .header("content-length", size);
    let (mut client, before) = (load::connect(proxy, Work::Inspected(ports.tls)).await?, proxy.cpu_time()?);
    let answer = client.send_request(request.body(body)?).await?.collect().await?.to_bytes();
    if answer != size.to_string() {
        return Err(format!("the origin did not get all {size} bytes: {answer:?}").into());
    }
    Ok((proxy.cpu_time()? - before).as_secs_f64() * 1e3 / (size >> 20) as f64)
}

fn scan(body: &[u8]) -> Vec<&'static str> {
    let (mut screen, mut kinds) = (Screen::new(Lexicon::default(), &[]), Vec::new());
    for (piece, pace) in body.chunks(RECORD).map(|piece| (piece, Pace::More)).chain([(&[][..], Pace::End)]) {
        let scan = screen.push(piece, pace);
        kinds.extend(scan.found.iter().map(|found| found.label.kind));
        if scan.fault.is_some() {
            return [kinds, vec!["unscannable"]].concat();
        }
        screen.take();
    }
    kinds
}

fn samples(corpus: &Path) -> Result<Vec<(&'static str, Bytes)>> {
    let files = files_under(corpus);
    // The small files are those that people wrote.
    let texts = |ending: &str| -> Vec<_> {
        let named = files.iter().filter(|path| path.to_string_lossy().ends_with(ending));
        named.flat_map(fs::read_to_string).filter(|text| text.len() < 100_000).collect()
    };
    let (source, filled) = (texts(".rs"), |text: String| text.bytes().cycle().take(SAMPLE).collect());
    let chat: Vec<_> = source.iter().map(|text| json!({"role": "user", "content": text})).collect();
    Ok(vec![
        ("Source text", filled(source.concat())),
        ("JSON: that text, as a model's history", filled(json!(chat).to_string())),
        ("JSON: `cargo metadata`", filled(fs::read_to_string(corpus.join("metadata.json"))?)),
        ("Lock files", filled(texts("Cargo.lock").concat())),
    ])
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else { return vec![path.into()] };
    let mut files: Vec<_> = entries.flatten().flat_map(|entry| files_under(&entry.path())).collect();
    files.sort();
    files
}
