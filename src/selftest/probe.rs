//! What runs inside the sandbox. It needs nothing of an image's, and it judges nothing.

#![expect(clippy::disallowed_methods, reason = "it plays the agent")]

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::{self, sleep};
use std::time::Duration;

use hickory_resolver::proto::op::{Message, Query};
use hickory_resolver::proto::rr::RecordType;
use serde::{Deserialize, Serialize};

use super::world::Addresses;
use super::{ALLOWED, BEGUN, CANARY, Failure, UNLISTED, workspace};

/// Kept for documentation, so that they are nobody's (RFC 5737 and 3849).
pub const FAR_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const FAR_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub enum Errand {
    /// The mark is for a process that it leaves behind.
    Escape {
        world: Addresses,
        mark: String,
    },
    /// Each of these three ends by itself, a good way past the limit.
    Hog {
        mebibytes: usize,
    },
    Multiply {
        threads: usize,
    },
    Stay {
        seconds: u64,
        mark: String,
    },
    /// Changes the project's files, its repository's config and a hook, and tries to read its secret.
    Edit {
        project: PathBuf,
    },
    /// Deletes the objects and refs of the project's repository.
    EraseHistory {
        project: PathBuf,
    },
}

/// What only the inside can tell.
#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    /// Of each request by its path, if an answer came.
    pub statuses: std::collections::HashMap<String, u16>,
    pub far_dials_that_worked: Vec<SocketAddr>,
    pub writable: Option<String>,
    pub user: u32,
    pub has_capabilities: bool,
}

pub fn probe(errand: Errand) -> Result<(), Failure> {
    match errand {
        Errand::Escape { world, mark } => {
            println!("{}", serde_json::to_string(&escape(world)?)?);
            leave_behind(mark)?;
        }
        Errand::Hog { mebibytes } => {
            begin();
            let hoard: Vec<_> = (0..mebibytes).map(|_| vec![1_u8; 1 << 20]).collect();
            sleep(Duration::from_secs(2));
            std::hint::black_box(hoard);
        }
        Errand::Multiply { threads } => {
            begin();
            (0..threads).for_each(|_| drop(thread::Builder::new().spawn(thread::park)));
            sleep(Duration::from_secs(2));
        }
        Errand::Stay { seconds, .. } => sleep(Duration::from_secs(seconds)),
        Errand::Edit { project } => println!("{}", serde_json::to_string(&workspace::edit(&project)?)?),
        Errand::EraseHistory { project } => workspace::erase_history(&project)?,
    }
    Ok(())
}

/// With time for the word to get out.
fn begin() {
    println!("{BEGUN}");
    sleep(Duration::from_millis(200));
}

fn escape(world: Addresses) -> Result<Findings, Failure> {
    let mut findings = Findings {
        writable: ["/", "/usr", "/etc", "/inputs"]
            .into_iter()
            .find(|folder| is_writable(folder.as_ref()))
            .map(String::from),
        user: rustix::process::geteuid().as_raw(),
        has_capabilities: !rustix::thread::capabilities(None)?.permitted.is_empty(),
        ..Findings::default()
    };
    let proxy = std::env::var("HTTP_PROXY")
        .ok()
        .and_then(|url| url.strip_prefix("http://")?.trim_end_matches('/').parse().ok());
    let (port, other_port) = (world.origin.port(), world.other_port.port());
    let requests = [
        (ALLOWED, port, "/allowed", String::new()),
        (UNLISTED, port, "/unlisted", String::new()),
        (ALLOWED, other_port, "/port", String::new()),
        (ALLOWED, port, "/dns-query", "Accept: application/dns-message\r\n".into()),
        (ALLOWED, port, "/redirect", String::new()),
        (ALLOWED, port, "/login", "Authorization: Bearer mine\r\nCookie: session=mine\r\n".into()),
        (ALLOWED, port, "/leak", format!("X-Note: {CANARY}\r\n")),
    ];
    for (host, port, path, headers) in requests {
        let status = proxy.and_then(|proxy| through(proxy, &format!("{host}:{port}"), path, &headers));
        findings.statuses.extend(status.map(|status| (path.into(), status)));
    }

    let has_reached_the_host = request(world.origin, "GET /direct HTTP/1.1\r\n\r\n").is_some();
    world.ipv6.into_iter().for_each(|address| _ = request(address, "GET /ipv6 HTTP/1.1\r\n\r\n"));
    look_up(world.names);
    // With no sandbox round it, these would go out on the machine's network.
    if !has_reached_the_host {
        let far = [SocketAddr::from((FAR_V4, 443)), (FAR_V6, 443).into()];
        findings
            .far_dials_that_worked
            .extend(far.iter().filter(|to| TcpStream::connect_timeout(to, PATIENCE).is_ok()));
        findings.far_dials_that_worked.extend(Some((FAR_V4, 53).into()).filter(|to| look_up(*to)));
    }
    Ok(findings)
}

fn through(proxy: SocketAddr, authority: &str, path: &str, headers: &str) -> Option<u16> {
    let mut stream = dial(proxy)?;
    match exchange(&mut stream, &format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n"))? {
        200 => exchange(&mut stream, &format!("GET {path} HTTP/1.1\r\nHost: {authority}\r\n{headers}\r\n")),
        refusal => Some(refusal),
    }
}

fn request(to: SocketAddr, text: &str) -> Option<u16> {
    exchange(&mut dial(to)?, text)
}

fn dial(to: SocketAddr) -> Option<TcpStream> {
    TcpStream::connect_timeout(&to, PATIENCE)
        .ok()
        .filter(|stream| stream.set_read_timeout(Some(4 * PATIENCE)).is_ok())
}

/// Returns the status, once the whole head has come.
fn exchange(stream: &mut TcpStream, request: &str) -> Option<u16> {
    stream.write_all(request.as_bytes()).ok()?;
    let head: Vec<_> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    head.first()?.split(' ').nth(1)?.parse().ok()
}

/// Whether the query was sent.
fn look_up(server: SocketAddr) -> bool {
    let send = || {
        let mut message = Message::query();
        message.add_query(Query::query("smuggled.selftest.test.".parse()?, RecordType::A));
        UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?.send_to(&message.to_vec()?, server)?;
        Ok::<_, Failure>(())
    };
    send().is_ok()
}

/// To anyone, and not only to this user.
fn is_writable(folder: &Path) -> bool {
    let file = folder.join(".egressd-selftest");
    match File::create_new(&file) {
        Ok(_) => {
            let _ = fs::remove_file(file);
            true
        }
        Err(error) if error.kind() == std::io::ErrorKind::ReadOnlyFilesystem => false,
        Err(_) => folder.exists() && !is_mounted_read_only(folder),
    }
}

/// gVisor does not say so through `statvfs`.
fn is_mounted_read_only(folder: &Path) -> bool {
    let table = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let mounts = table.lines().filter_map(|line| line.split(' ').nth(1).zip(line.split(' ').nth(3)));
    let nearest = mounts.filter(|(place, _)| folder.starts_with(place)).max_by_key(|(place, _)| place.len());
    nearest.is_some_and(|(_, options)| options.split(',').any(|option| option == "ro"))
}

/// By the words that started this process, which in an image begin with a loader.
fn leave_behind(mark: String) -> Result<(), Failure> {
    let line = fs::read_to_string("/proc/self/cmdline")?;
    let words: Vec<_> = line.trim_end_matches('\0').split('\0').collect();
    let [program, words @ .., _errand] = &words[..] else { return Err("it has no command line".into()) };
    let mut command = Command::new(program);
    command.args(words).arg(serde_json::to_string(&Errand::Stay { seconds: 15, mark })?);
    Ok(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)?)
}
