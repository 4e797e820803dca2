use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use jiff::Timestamp;
use proptest::prelude::*;
use tempfile::TempDir;

use super::chain::{self, Chain, Checkpoint, GENESIS, Parts};
use super::key::SigningKey;
use super::segment::Folder;
use super::*;
use crate::testing;

fn open(state: &Path) -> Log {
    Log::open(state).unwrap()
}

fn commit(log: &Log, detail: &str) {
    let event = Event { detail: Some(detail), ..Event::new(Kind::Admin) };
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(log.commit(&event)).unwrap();
}

/// A state folder with one sealed stream: a checkpoint, three events and the seal.
fn sealed() -> (TempDir, PathBuf) {
    let state = tempfile::tempdir().unwrap();
    let log = open(state.path());
    ["one", "two", "three"].iter().for_each(|detail| commit(&log, detail));
    log.seal().unwrap();
    let path = segments(state.path()).remove(0);
    (state, path)
}

fn segments(state: &Path) -> Vec<PathBuf> {
    Folder::of_state(state).list().unwrap().streams.into_values().flatten().collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<String>)) {
    let mut lines = fs::read_to_string(path).unwrap().lines().map(String::from).collect();
    change(&mut lines);
    fs::write(path, lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
}

fn reports(state: &Path, witnessed: Vec<Link>) -> Vec<Report> {
    verify(state, &VerifyingKey::of_state(state).unwrap(), witnessed).unwrap()
}

fn ends(state: &Path) -> Vec<End> {
    reports(state, Vec::new()).iter().map(|report| report.end).collect()
}

fn problem(state: &Path) -> String {
    reports(state, Vec::new()).into_iter().find_map(|report| report.problem).unwrap_or_default()
}

/// What someone without the key can do after an edit.
fn rehash(lines: &mut [String]) {
    let mut previous = GENESIS;
    for line in lines {
        let parts = Parts::of(line).unwrap();
        previous = chain::link(&previous, parts.content.as_bytes());
        *line = line.replace(parts.hash, str::from_utf8(&previous).unwrap());
    }
}

#[test]
fn an_edited_removed_reordered_or_added_line_is_found() {
    type Change = fn(&mut Vec<String>);
    let changes: [(Change, &str); 8] = [
        (|lines| lines[2] = lines[2].replace("two", "2"), ":3: this line was edited"),
        (|lines| drop(lines.remove(2)), ":3: event 3 should be here, not 4"),
        (|lines| drop(lines.remove(0)), ":1: event 1 should be here"),
        (|lines| lines.swap(1, 2), ":2: event 2 should be here, not 3"),
        (|lines| lines.insert(2, lines[1].clone()), ":3: event 3 should be here, not 2"),
        (|lines| lines.push(lines[1].clone()), ":6: this line comes after the seal"),
        (|lines| lines[1] = lines[1].replace("\"}", "\",\"verdict\":\"deny\"}"), ":2: this line was edited"),
        (
            |lines| (lines[2] = lines[2].replace("two", "2"), rehash(lines)).1,
            ":5: this checkpoint is not signed",
        ),
    ];
    for (change, expected) in changes {
        let (state, path) = sealed();
        assert_eq!(ends(state.path()), [End::Sealed]);
        edit(&path, change);
        assert!(problem(state.path()).contains(expected), "{}", problem(state.path()));
    }
}

#[test]
fn a_cut_end_is_unproven_until_something_else_remembers_it() {
    let (state, path) = sealed();
    let whole = fs::read_to_string(&path).unwrap();
    let seal: Link = serde_json::from_str(whole.lines().last().unwrap()).unwrap();
    edit(&path, |lines| lines.truncate(3));
    let [report] = &reports(state.path(), Vec::new())[..] else { panic!() };
    assert_eq!((report.end, report.events, report.unsigned), (End::Unproven, 3, 2));
    assert!(reports(state.path(), vec![seal])[0].problem.as_ref().unwrap().contains("cut short"));

    fs::write(&path, whole).unwrap();
    let next = open(state.path());
    assert_eq!(ends(state.path()), [End::Sealed, End::Open]);
    edit(&path, |lines| lines.truncate(3));
    assert!(problem(state.path()).contains("cut short"));
    fs::remove_file(&path).unwrap();
    assert!(problem(state.path()).contains("files are gone"));
    next.seal().unwrap();
}

#[test]
fn a_cut_end_stays_unproven_after_the_next_start() {
    let (state, path) = sealed();
    edit(&path, |lines| lines.truncate(3));
    open(state.path()).seal().unwrap();
    assert_eq!(ends(state.path()), [End::Unproven, End::Sealed]);
}

/// Writes a stream as a process would whose clock said `time`. Without a seal, it is left as by a crash.
fn plant(state: &Path, time: Timestamp, is_sealed: bool) -> PathBuf {
    let folder = Folder::of_state(state);
    let key = SigningKey::load_or_create(state).unwrap();
    let stream = format!("{}-0000", time.strftime("%Y%m%d-%H%M%S-%6f"));
    let mut chain = Chain::new("node", &stream);
    let mut lines = Vec::new();
    chain.append_checkpoint(&mut lines, &key, Checkpoint::Open, None);
    if is_sealed {
        chain.append_checkpoint(&mut lines, &key, Checkpoint::Seal, None);
    } else {
        folder.claim(&stream).unwrap();
    }
    let path = folder.segment_path(&stream, 1);
    fs::write(&path, lines).unwrap();
    fs::File::open(&path).unwrap().set_modified(time.try_into().unwrap()).unwrap();
    path
}

const DAY: Duration = Duration::from_hours(24);

#[test]
fn a_start_long_after_the_last_removes_only_what_was_already_due() {
    let state = tempfile::tempdir().unwrap();
    fs::create_dir(state.path().join("audit")).unwrap();
    let days_ago = (401..=420).chain([900]);
    let paths: Vec<_> =
        days_ago.map(|days| plant(state.path(), Timestamp::now() - DAY * days, true)).collect();
    open(state.path()).seal().unwrap();
    let gone: Vec<_> = paths.iter().filter(|path| !path.exists()).collect();
    assert_eq!(gone, [paths.last().unwrap()]);
    assert_eq!(ends(state.path()), [End::Sealed; 21]);
}

#[test]
fn streams_that_follow_a_clock_that_was_ahead_are_pinned() {
    let (state, _) = sealed();
    let ahead = plant(state.path(), Timestamp::now() + DAY, true);
    for _ in 0..3 {
        open(state.path()).seal().unwrap();
    }
    assert_eq!(ends(state.path()), [End::Sealed; 5]);
    for path in segments(state.path())[1..3].iter().chain([&ahead]) {
        let whole = fs::read(path).unwrap();
        edit(path, |lines| lines.truncate(1));
        assert!(problem(state.path()).contains("cut short"));
        fs::remove_file(path).unwrap();
        assert!(problem(state.path()).contains("files are gone"));
        fs::write(path, whole).unwrap();
    }
}

#[test]
fn removing_a_stream_from_the_future_excuses_no_other() {
    let (state, _) = sealed();
    let folder = Folder::of_state(state.path());
    let key = SigningKey::load_or_create(state.path()).unwrap();
    plant(state.path(), Timestamp::now() + DAY, true);
    let live = open(state.path());
    let settings = Settings { max_size: 0, ..Settings::default() };
    // The log's own keeper may hold the folder's lock at first.
    while retention::apply(&folder, &settings, &key, SystemTime::now()).unwrap().is_empty() {}
    live.seal().unwrap();
    open(state.path()).seal().unwrap();
    assert_eq!(ends(state.path()), [End::Sealed; 2]);
    fs::remove_file(&segments(state.path())[0]).unwrap();
    assert!(problem(state.path()).contains("files are gone"));
}

#[test]
fn a_crash_stays_recovered_when_retention_removes_the_line_that_recorded_it() {
    let (state, _) = sealed();
    let key = SigningKey::load_or_create(state.path()).unwrap();
    let crashed = plant(state.path(), Timestamp::now() + DAY, false);
    open(state.path()).seal().unwrap();
    let settings = Settings { max_size: crashed.metadata().unwrap().len(), ..Settings::default() };
    retention::apply(&Folder::of_state(state.path()), &settings, &key, SystemTime::now()).unwrap();
    assert_eq!(ends(state.path()), [End::Recovered]);
}

#[test]
fn no_search_by_time_misses_events_after_the_clock_was_set_back() {
    let state = tempfile::tempdir().unwrap();
    fs::create_dir(state.path().join("audit")).unwrap();
    let payloads = Arc::new(payloads::Payloads::new(state.path(), Settings::default()));
    let stream = stream::Stream::open(state.path(), payloads, Arc::new(Box::new(|_| ())), &[]).unwrap();
    let event = |detail| Event { detail: Some(detail), ..Event::new(Kind::Policy) };
    let ahead = Timestamp::from_second((Timestamp::now() + DAY).as_second()).unwrap();
    {
        let writer = &mut *stream.writer.lock();
        writer.chain.time = ahead;
        for _ in 0..500 {
            writer.chain.append(&mut writer.backlog, &chain::to_json(&event("before")));
        }
    }
    for _ in 0..500 {
        stream.note(&event("after"));
    }
    stream.seal().unwrap();
    assert_eq!(ends(state.path()), [End::Sealed]);

    let earlier = ahead - DAY / 2;
    for (since, until, expected) in [(Some(ahead), None, 500), (None, Some(earlier), 500), (None, None, 1000)]
    {
        let mut query = Query { event: Some("policy".into()), since, until, ..Query::default() };
        let mut reader = Reader::new(state.path(), since);
        reader.refresh().unwrap();
        assert_eq!(reader.flatten().filter(|record| query.selects(record)).count(), expected);
        let mut paged = 0;
        loop {
            let page = newest(state.path(), &query, 70, std::time::Instant::now() + DAY).unwrap();
            paged += page.records.len();
            let Some(next) = page.next else { break };
            query.until = Some(next);
        }
        assert_eq!(paged, expected);
    }
}

#[test]
fn a_log_written_anew_fails_against_the_real_key() {
    let ((real, _), (forged, _)) = (sealed(), sealed());
    let key = VerifyingKey::of_state(real.path()).unwrap();
    assert_eq!(verify(forged.path(), &key, Vec::new()).unwrap()[0].end, End::Broken);
}

#[test]
fn a_torn_last_line_is_set_aside_at_the_next_start() {
    let (state, path) = sealed();
    let whole = fs::read_to_string(&path).unwrap();
    let kept = whole.trim_end().rfind('\n').unwrap() + 1;
    fs::write(&path, &whole[..kept + 20]).unwrap();
    fs::write(path.with_extension("").with_extension("open"), "").unwrap();
    assert_eq!(ends(state.path()), [End::Unproven]);

    open(state.path()).seal().unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), whole[..kept]);
    assert_eq!(fs::read_to_string(path.with_extension("torn")).unwrap(), whole[kept..kept + 20]);
    let [crashed, next] = &reports(state.path(), Vec::new())[..] else { panic!() };
    assert_eq!((crashed.end, crashed.unsigned, next.end), (End::Recovered, 3, End::Sealed));
}

#[test]
fn retention_takes_the_oldest_and_is_told_from_tampering() {
    let (state, _) = sealed();
    let (folder, key) = (Folder::of_state(state.path()), SigningKey::load_or_create(state.path()).unwrap());
    let stream = &segment::new_stream_name();
    let mut chain = Chain::new("node", stream);
    for (number, kind) in
        (1..).zip([Checkpoint::Open, Checkpoint::Periodic, Checkpoint::Periodic, Checkpoint::Seal])
    {
        let mut line = Vec::new();
        chain.append_checkpoint(&mut line, &key, kind, None);
        fs::write(folder.path().join(format!("{stream}.{number:06}.jsonl")), line).unwrap();
    }
    let newest = segments(state.path()).split_off(2);
    let max_size = newest.iter().map(|path| path.metadata().unwrap().len()).sum();
    let settings = Settings { max_size, ..Settings::default() };
    retention::apply(&folder, &settings, &key, SystemTime::now()).unwrap();
    assert_eq!((segments(state.path()), ends(state.path())), (newest.clone(), vec![End::Sealed]));

    fs::remove_file(&newest[0]).unwrap();
    assert!(problem(state.path()).contains("event 2 should be here"));
    edit(&folder.path().join("retention.json"), |lines| {
        lines[0] = lines[0].replace("\"seq\":1", "\"seq\":2")
    });
    assert!(verify(state.path(), &key.verifying_key(), Vec::new()).is_err());

    let live = &segment::new_stream_name();
    let _open = (folder.claim(live).unwrap(), folder.create_segment(live, 1).unwrap());
    let later = SystemTime::now() + settings.retain * 2;
    assert_eq!(retention::apply(&folder, &settings, &key, later).unwrap().len(), 2);
    assert_eq!(segments(state.path()), [folder.path().join(format!("{live}.000001.jsonl"))]);
}

#[test]
fn a_backdated_file_gets_no_removal_signed() {
    let (state, _) = sealed();
    let (folder, key) = (Folder::of_state(state.path()), SigningKey::load_or_create(state.path()).unwrap());
    for planted in ["99999999", "29990101-000000-000000-0000"] {
        folder.create_segment(planted, 1).unwrap();
    }
    for path in segments(state.path()) {
        fs::File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    assert_eq!(retention::apply(&folder, &Settings::default(), &key, SystemTime::now()).unwrap(), [""; 0]);
}

#[test]
fn a_process_without_limits_of_its_own_keeps_what_another_promised() {
    let (state, _) = sealed();
    let (folder, usual) = (Folder::of_state(state.path()), Settings::default());
    let promised = Settings { retain: usual.retain * 7, max_size: 1 << 20 };
    assert_eq!(retention::agree_on_limits(&folder, Some(promised)).unwrap(), promised);
    assert_eq!(
        retention::agree_on_limits(&folder, None).unwrap(),
        Settings { retain: promised.retain, ..usual }
    );
}

#[test]
fn the_limits_that_version_1_stored_still_hold() {
    let folder = Folder::of_state(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1/state"));
    let expected = Settings { retain: Duration::from_hours(7 * 365 * 24), max_size: 20 << 30 };
    assert_eq!(retention::agree_on_limits(&folder, None).unwrap(), expected);
}

#[test]
fn streams_are_read_as_one_in_time_order_and_then_followed() {
    let state = tempfile::tempdir().unwrap();
    let logs = [open(state.path()), open(state.path())];
    let mut reader = Reader::new(state.path(), None);
    let mut news = || {
        reader.refresh().unwrap();
        reader.by_ref().filter_map(|record| record.unwrap().detail).collect::<String>()
    };
    [(0, "a"), (1, "b"), (0, "c"), (0, "d"), (1, "e")]
        .iter()
        .for_each(|(log, text)| commit(&logs[*log], text));
    assert_eq!(news(), "abcde");
    commit(&logs[0], "f");
    assert_eq!((news(), news()), ("f".into(), String::new()));
}

proptest! {
    #![proptest_config(testing::seeded(200))]

    #[test]
    fn any_text_is_one_line_that_verifies(text in r#"(\PC|[\n\r"\\\x00\x1b]|,"hash":"|","signature":"){0,12}"#) {
        let mut line = Vec::new();
        let event = chain::to_json(&Event { detail: Some(&text), ..Event::new(Kind::Admin) });
        Chain::new(&text, "stream").append(&mut line, &event);
        let line = str::from_utf8(&line).unwrap().strip_suffix('\n').unwrap();
        let parts = Parts::of(line).unwrap();
        prop_assert!(!line.contains(['\n', '\r', '\x1b']) && parts.signature.is_none());
        prop_assert_eq!(parts.hash.as_bytes(), chain::link(&GENESIS, parts.content.as_bytes()));
        prop_assert_eq!(serde_json::from_str::<Record>(line).unwrap().detail, Some(text));
    }

    #[test]
    fn no_changed_bit_leaves_a_log_sealed(at: prop::sample::Index, bit in 0..8_u8) {
        let (state, path) = sealed();
        let mut bytes = fs::read(&path).unwrap();
        *at.get_mut(&mut bytes) ^= 1 << bit;
        fs::write(&path, bytes).unwrap();
        prop_assert_ne!(ends(state.path()), [End::Sealed]);
    }
}

proptest! {
    #![proptest_config(testing::seeded(12))]

    #[test]
    fn pages_from_the_end_add_up_to_the_log(lengths in prop::collection::vec(0..900usize, 1..150), limit in 1..40usize) {
        let state = tempfile::tempdir().unwrap();
        let logs = [open(state.path()), open(state.path())];
        lengths.iter().for_each(|&length| commit(&logs[length % 2], &"x".repeat(length)));
        let (mut query, mut paged) = (Query::default(), Vec::new());
        loop {
            let page = newest(state.path(), &query, limit, std::time::Instant::now() + std::time::Duration::from_mins(1)).unwrap();
            paged.extend(page.records.into_iter().map(|record| (record.time, record.line)));
            let Some(next) = page.next else { break };
            query.until = Some(next);
        }
        prop_assert!(paged.is_sorted_by(|later, earlier| later.0 >= earlier.0));
        let mut paged: Vec<_> = paged.into_iter().map(|(_, line)| line).collect();
        let text: String = segments(state.path()).iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        let mut written: Vec<_> = text.lines().collect();
        paged.sort();
        written.sort_unstable();
        prop_assert_eq!(paged, written);
    }
}
