//! Allowlists, the config, other proxies' lists and the audit log.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::{Target, each};
use crate::audit::{self, End, Query, Reader, VerifyingKey};
use crate::config::{self, Config, Flags, Problems, Settings};
use crate::policy::Profile;
use crate::report::{self, ImportOptions};

macro_rules! fixture {
    ($path:expr) => {
        include_str!(concat!("../../tests/fixtures/v1/", $path))
    };
}

const SEGMENT: &str = "audit/20261225-225853-469067-5e1a.000001.jsonl";
const SEALED: &str = fixture!("tools-state/audit/20261225-225853-469067-5e1a.000001.jsonl");

pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::temp_dir().join(format!("egressd-fuzz-{}", hex::encode(crate::os::random::<8>())))
});

pub const ALLOWLIST: Target = Target {
    name: "allowlist",
    run: allowlist,
    seeds: || {
        let with_list =
            concat!(fixture!("allowlist.toml"), "\x0c0.0.0.0 a.test b.test # c\n*.d.test\n||e.test^");
        each([with_list, fixture!("allowlist-tools.toml"), fixture!("allowlist-broker.toml")])
    },
};
pub const CONFIG: Target = Target {
    name: "config",
    run: settings,
    seeds: || {
        let (plain, broker) = (fixture!("egressd.toml"), fixture!("egressd-broker.toml"));
        each([
            plain,
            broker,
            fixture!("egressd-tools.toml"),
            fixture!("oversight/egressd.toml"),
            "1.5 GiB",
            "1h30m",
        ])
    },
};
pub const IMPORT: Target = Target {
    name: "import",
    run: import,
    seeds: || {
        each([
            "# hosts\n.a.test\nhttps://b.test:8443/v1/*\n[::1]:80, *.c.test",
            "Host,Port,Owner\na.test,443,\"Kim, ops\"\n",
            "acl s dstdomain .a.test \\\n b.test\nacl p port 80 440-443\nacl m method GET\nhttp_access deny !p\nhttp_access allow s m",
            "version: v1\nservices:\n- name: a\n  project: p\n  action: enforce\n  allowed_domains: ['*.a.test']\nglobal_deny_list: [b.a.test]",
        ])
    },
};
pub const LOG: Target = Target {
    name: "log",
    run: log,
    seeds: || {
        let short: String = SEALED.split_inclusive('\n').take(3).collect();
        each([SEALED, &short, &format!("<110>1 - CEF:0|e|cs1=s cn1=1 cs2={:064}\n{{\"event\":\"{{}}\"}}", 0)])
    },
};

fn write(name: &str, content: &[u8]) -> PathBuf {
    let path = FOLDER.join(name);
    fs::create_dir_all(path.parent().unwrap())
        .and_then(|()| fs::write(&path, content))
        .map(|()| path)
        .unwrap()
}

fn with_config(text: &[u8]) -> Flags {
    let mut flags = Flags::default();
    flags.place.config = Some(write("egressd.toml", text));
    flags
}

pub fn load_allowlist(text: &[u8]) -> Result<Arc<Profile>, Problems> {
    write("allow.toml", text);
    Config::load(&with_config(b"allowlists = ['allow.toml']"))
        .0
        .map(|config| config.policy.profiles()[0].clone())
}

/// After a form feed comes a deny list. Whatever is loaded has a port, an owner and a reason.
fn allowlist(input: &[u8]) {
    let mut files = input.splitn(2, |byte| *byte == 0x0c);
    let text = files.next().unwrap_or_default();
    write("social.txt", files.next().unwrap_or_default());
    match load_allowlist(text) {
        Ok(profile) => profile.entries().for_each(|entry| {
            assert!(!entry.ports.is_empty() && !entry.ports.contains(&0));
            assert!(entry.citation.owner.is_some() && !entry.citation.purpose.trim().is_empty());
        }),
        Err(problems) => assert!(problems.to_string().contains(".t"), "{problems} names no file"),
    }
}

/// It stops short of the profiles' presets, which would run programs.
fn settings(input: &[u8]) {
    if let Err(problems) = Settings::load(&with_config(input)) {
        assert!(!problems.to_string().is_empty());
    }
    let text = String::from_utf8_lossy(input);
    config::parse_size(&text).into_iter().for_each(|size| assert!(text.contains(char::is_numeric), "{size}"));
    config::parse_duration(&text).into_iter().for_each(|duration| assert!(!duration.is_zero()));
    let _ = config::parse_moment(&text);
}

/// A draft is an allowlist that loads.
fn import(input: &[u8]) {
    let (owner, reason) = (Some("o".into()), Some("r".into()));
    let options = ImportOptions { format: None, ports: vec![443], service: None, owner, reason };
    if let Ok(drafts) = report::import(&write("list", input), &options)
        && let Err(problems) = load_allowlist(drafts.to_string().as_bytes())
    {
        panic!("{problems}\n{drafts}");
    }
}

/// Nothing but the log that was signed passes for sealed, and both readers find the same events.
fn log(input: &[u8]) {
    static KEY: LazyLock<VerifyingKey> = LazyLock::new(|| {
        VerifyingKey::load(&write("audit.pub", fixture!("tools-state/keys/audit.pub").as_bytes())).unwrap()
    });
    let path = write(SEGMENT, input);
    let forwards: Vec<_> = {
        let mut reader = Reader::new(&FOLDER, None);
        reader.refresh().map(|()| reader.flatten().map(|record| record.line).collect()).unwrap()
    };
    if audit::verify(&FOLDER, &KEY, Vec::new()).unwrap()[0].end == End::Sealed {
        assert_eq!(forwards, Vec::from_iter(SEALED.lines()));
    } else {
        assert_ne!(input, SEALED.as_bytes());
    }
    let page = audit::newest(&FOLDER, &Query::default(), 1000, Instant::now() + Duration::from_hours(1));
    assert!(page.unwrap().records.iter().all(|record| forwards.contains(&record.line)));
    assert!(audit::read_witnessed(&path).ok().is_none_or(|links| !links.is_empty()));
    let _ = audit::read_copy(&path, &mut |record| drop(record.target()));
}
