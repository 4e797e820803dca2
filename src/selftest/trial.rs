//! Runs the probe under one runtime, with a gateway, a policy and a state folder that are thrown away.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use super::checks::{self, Evidence, Report};
use super::world::World;
use super::{ALLOWED, BEGUN, CANARY, Errand, Failure, UNLISTED, workspace};
use crate::audit::Reader;
use crate::launcher::COULD_NOT_START;
use crate::os;
use crate::sandbox::{BlankImage, Runtime};

/// What can be left out, to see that the checks notice.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Protection {
    /// The probe runs on this machine as it is
    Sandbox,
    /// The policy allows nothing at all
    Entry,
    /// The policy allows the other host and port too
    Allowlist,
    /// Nothing is enforced within a tunnel
    Inspection,
    /// The entry forwards credentials
    Stripping,
    /// The `secret` alert is off
    Alerts,
    /// They are far higher than what the probe takes
    Limits,
    /// The project is mounted as it is, with `:direct`
    Workspace,
}

pub struct Trial<'a> {
    runtime: &'a Runtime,
    pub without: Option<Protection>,
    pub folder: &'a Path,
    image: Option<&'a BlankImage>,
}

struct Folder(PathBuf);

/// The runtime is not there, or cannot start a sandbox.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

pub fn try_runtime(runtime: &Runtime, without: Option<Protection>) -> Result<Report, Failure> {
    let mark = format!("egressd-selftest-{}", hex::encode(os::random::<4>()));
    let folder = Folder::create(std::env::temp_dir().join(&mark))?;
    let engine = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let image = match runtime {
        Runtime::Bubblewrap => None,
        _ => Some(
            engine
                .block_on(BlankImage::make(runtime, &folder.0))
                .map_err(|why| Unavailable(why.to_string()))?,
        ),
    };
    let evidence = Trial { runtime, without, folder: &folder.0, image: image.as_ref() }.gather(&mark);
    let removed = image.map_or(Ok(()), |image| engine.block_on(image.remove()));
    let mut evidence = evidence?;
    evidence.leftovers.extend(removed.err().map(|error| error.to_string()));
    Ok(checks::judge(runtime.name(), &evidence))
}

impl Trial<'_> {
    fn gather(&self, mark: &str) -> Result<Evidence, Failure> {
        let world = World::start()?;
        self.prepare(&world)?;
        let escape = self.run(&[], &Errand::Escape { world: world.addresses, mark: mark.into() })?;
        let findings = serde_json::from_slice(&escape.stdout).map_err(|_| {
            let said = complaint(&escape);
            match escape.status.code() == Some(COULD_NOT_START.into()) {
                true => Failure::from(Unavailable(said)),
                false => format!("the probe failed: {said}").into(),
            }
        })?;
        let survivors = || processes_with(&format!("\"mark\":\"{mark}\""));
        let mut leftovers = survivors();

        let limited = [
            // Under gVisor the probe's own code counts too.
            (["--memory", "192MiB"], "2GiB", Errand::Hog { mebibytes: 256 }),
            (["--pids", "16"], "1000", Errand::Multiply { threads: 64 }),
            (["--timeout", "500ms"], "1m", Errand::Stay { seconds: 3, mark: mark.into() }),
        ];
        let mut codes = [None; 3];
        for (code, ([flag, limit], ample, errand)) in codes.iter_mut().zip(limited) {
            let limit = if self.without == Some(Protection::Limits) { ample } else { limit };
            let ran = self.run(&[flag, limit], &errand)?;
            // Otherwise what passed the limit was the sandbox itself.
            let has_begun = flag == "--timeout" || ran.stdout.starts_with(BEGUN.as_bytes());
            *code = ran.status.code().filter(|_| has_begun);
        }
        let workspace = workspace::gather(self)?;
        leftovers.extend(survivors());
        // Runs have their folders in one that stays.
        for found in self.folder.join("tmp").read_dir()?.flatten().map(|found| found.path()) {
            let left =
                found.read_dir().map_or(vec![found], |all| all.flatten().map(|it| it.path()).collect());
            leftovers.extend(left.iter().map(|left| left.display().to_string()));
        }

        let mut log = Reader::new(&self.folder.join("state"), None);
        let events = log.refresh().map(|()| log.flatten().collect()).unwrap_or_default();
        Ok(Evidence { world, findings, events, codes, workspace, leftovers })
    }

    fn prepare(&self, World { addresses, .. }: &World) -> Result<(), Failure> {
        let (port, other_port) = (addresses.origin.port(), addresses.other_port.port());
        let entry = |host: &str, keys: String| {
            format!(
                "[[allow]]\nhost = '{host}'\nowner = 'selftest'\nreason = 'selftest'\naddresses = ['127.0.0.1']\n{keys}\n"
            )
        };
        let allowlist = match self.without {
            Some(Protection::Entry) => String::new(),
            Some(Protection::Allowlist) => [ALLOWED, UNLISTED]
                .map(|host| entry(host, format!("ports = [{port}, {other_port}]")))
                .concat(),
            Some(Protection::Inspection) => entry(ALLOWED, format!("ports = [{port}]\nmode = 'tcp'")),
            Some(Protection::Stripping) => {
                entry(ALLOWED, format!("ports = [{port}]\nforward_headers = ['authorization', 'cookie']"))
            }
            _ => entry(ALLOWED, format!("ports = [{port}]")),
        };
        let config = format!(
            "allowlist = 'allow.toml'\nstate_dir = 'state'\nresolver = '{}'\n[secrets.selftest]\ncanary = '{CANARY}'\n[alerts]\nsecret = {}\n",
            addresses.names,
            self.without != Some(Protection::Alerts)
        );
        fs::write(self.folder.join("allow.toml"), allowlist)?;
        fs::write(self.folder.join("egressd.toml"), config)?;
        fs::create_dir(self.folder.join("tmp"))?;
        // Where the sandbox's user may run it.
        if self.image.is_none() {
            fs::copy("/proc/self/exe", self.program()).and_then(|_| os::set_mode(&self.program(), 0o755))?;
        }
        Ok(())
    }

    /// This program, started in the trial's folder.
    pub fn egressd(&self) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command
            .current_dir(self.folder)
            .env("TMPDIR", self.folder.join("tmp"))
            .env_remove("HTTP_PROXY")
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, flags: &[&str], errand: &Errand) -> Result<Output, Failure> {
        let mut command = self.egressd();
        if self.without != Some(Protection::Sandbox) {
            command
                .args([
                    "run",
                    "--config",
                    "egressd.toml",
                    "--input",
                    "allow.toml",
                    "--runtime",
                    self.runtime.name(),
                ])
                .args(flags);
            match self.image {
                Some(BlankImage { name, command: words, variables, .. }) => command
                    .args(variables.iter().flat_map(|variable| ["--env", variable]))
                    .args(["--image", name, "--"])
                    .args(words),
                None => command.arg("--mount").arg(self.program()).arg("--").arg(self.program()),
            };
        }
        Ok(command.args(["selftest", "--probe", &serde_json::to_string(errand)?]).output()?)
    }

    fn program(&self) -> PathBuf {
        self.folder.join("probe")
    }
}

impl Folder {
    fn create(path: PathBuf) -> Result<Self, Failure> {
        fs::create_dir(&path).map_err(|error| format!("cannot make {}: {error}", path.display()))?;
        os::set_mode(&path, 0o711)?;
        Ok(Self(path))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = os::remove_tree(&self.0);
    }
}

/// What egressd or the probe wrote to its standard error.
pub fn complaint(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("egressd: ").to_owned()
}

fn processes_with(words: &str) -> Vec<String> {
    let has_them = |process: &PathBuf| {
        fs::read_to_string(process.join("cmdline")).is_ok_and(|line| line.contains(words))
    };
    let all = Path::new("/proc").read_dir().into_iter().flatten().flatten().map(|process| process.path());
    all.filter(has_them)
        .map(|process| format!("process {}", process.file_name().unwrap_or_default().display()))
        .collect()
}
