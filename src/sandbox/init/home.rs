//! The files that the command finds in its home.
//!
//! A home may have lasted from an earlier run, which can have left links, pipes and locked folders in it.
//! No link is followed here, since this process can reach things that the command cannot.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::os::{self, At, FileError};
use crate::sandbox::etc::{BUNDLE, GIT_IDENTITY};
use crate::sandbox::plan::SCRATCH;
use crate::sandbox::protocol::Job;
use crate::tls;

const NSS_DATABASE: &str = ".pki/nssdb/cert9.db";
/// Git reads this before `~/.gitconfig`, so a name that is set there wins.
const GIT_CONFIG: &str = ".config/git/config";
const MAX_GIT_CONFIG: u64 = 1 << 20;

/// What to do about a file or a link that is where a folder should be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Obstacle {
    SetAside,
    Fail,
}

pub fn furnish(job: &Job) -> Result<(), FileError> {
    let home = Path::new(SCRATCH);
    if let Some(database) = has_nss().then(nss_database).flatten() {
        write(home, NSS_DATABASE.as_ref(), &database)?;
    }
    for (name, text) in &job.home_files {
        write(home, name, text.as_bytes())?;
    }
    if job.has_git_identity {
        // It fails if the command has arranged its git config in another way, which is then left alone.
        let _ = include_git_identity(home);
    }
    Ok(())
}

/// Chromium needs the system's, also if it is downloaded during the run.
fn has_nss() -> bool {
    let debian = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    [&debian, "/usr/lib64", "/usr/lib"].iter().any(|folder| Path::new(folder).join("libnss3.so").exists())
}

/// The gateway's CA is the bundle's first.
fn nss_database() -> Option<Vec<u8>> {
    tls::nss_database(&CertificateDer::from_pem_file(BUNDLE).ok()?)
}

/// Puts one line before whatever the config has already, so that the command's own settings win.
fn include_git_identity(home: &Path) -> io::Result<()> {
    let (folder, name) = open_parent(home, GIT_CONFIG.as_ref(), Obstacle::Fail)?;
    let mut config = Vec::new();
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    match fs::openat(&folder, name, flags, Mode::empty()).map(File::from) {
        Ok(file) if file.metadata()?.len() > MAX_GIT_CONFIG => return Err(io::ErrorKind::FileTooLarge.into()),
        Ok(file) => drop(file.take(MAX_GIT_CONFIG).read_to_end(&mut config)?),
        Err(Errno::NOENT) => {}
        Err(error) => return Err(error.into()),
    }
    if String::from_utf8_lossy(&config).contains(GIT_IDENTITY) {
        return Ok(());
    }
    let include = format!("[include]\n\tpath = {GIT_IDENTITY}\n");
    replace(&folder, name, &[include.as_bytes(), &config].concat())
}

fn write(home: &Path, path: &Path, content: &[u8]) -> Result<(), FileError> {
    let written = open_parent(home, path, Obstacle::SetAside)
        .and_then(|(folder, name)| replace(&folder, name, content));
    written.at("write", &home.join(path))
}

/// Makes the folders on the way to a file in the home. Returns the last of them, and the file's name.
fn open_parent<'a>(home: &Path, path: &'a Path, obstacle: Obstacle) -> io::Result<(OwnedFd, &'a OsStr)> {
    let mut steps = path.iter();
    let name = steps.next_back().ok_or(io::ErrorKind::InvalidFilename)?;
    let mut folder = open_writable(&CWD, home.as_os_str())?;
    for step in steps {
        if obstacle == Obstacle::SetAside && kind(&folder, step).is_some_and(|kind| !kind.is_dir()) {
            set_aside(&folder, step)?;
        }
        match fs::mkdirat(&folder, step, Mode::from(0o755)) {
            Ok(()) | Err(Errno::EXIST) => folder = open_writable(&folder, step)?,
            Err(error) => return Err(error.into()),
        }
    }
    Ok((folder, name))
}

/// Opens a folder, and gives its owner back the right to write there.
fn open_writable(parent: &impl AsFd, name: &OsStr) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = fs::openat(parent, name, flags, Mode::empty())?;
    let mode = Mode::from(fs::fstat(&folder)?.st_mode);
    if !mode.contains(Mode::RWXU) {
        fs::chmod(format!("/proc/self/fd/{}", folder.as_raw_fd()), mode | Mode::RWXU)?;
    }
    Ok(folder)
}

/// Replaces the file in one step, since another run may be reading it.
fn replace(folder: &OwnedFd, name: &OsStr, content: &[u8]) -> io::Result<()> {
    if kind(folder, name).is_some_and(FileType::is_dir) {
        set_aside(folder, name)?;
    }
    let draft = unused_name(name, "new");
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(fs::openat(folder, &draft, flags, Mode::from(0o644))?).write_all(content)?;
    Ok(fs::renameat(folder, &draft, folder, name)?)
}

fn set_aside(folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
    Ok(fs::renameat(folder, name, folder, unused_name(name, "old"))?)
}

fn unused_name(name: &OsStr, label: &str) -> String {
    format!("{}.{label}-{}", name.display(), hex::encode(os::random::<4>()))
}

fn kind(folder: &OwnedFd, name: &OsStr) -> Option<FileType> {
    let found = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    Some(FileType::from_raw_mode(found.st_mode))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use tempfile::TempDir;

    use super::*;

    /// Returns a folder with a `home` that the script has shaped, and an `outside/config` beside that.
    fn left_by(script: &str) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        let script = format!("mkdir home outside; printf kept >outside/config; cd home; {script}");
        assert!(Command::new("sh").args(["-ec", &script]).current_dir(&folder).status().unwrap().success());
        folder
    }

    fn read(folder: &TempDir, name: &str) -> String {
        std::fs::read_to_string(folder.path().join(name)).unwrap()
    }

    #[test]
    fn a_file_is_written_whatever_an_earlier_run_left_in_its_way() {
        for script in [
            "ln -s ../outside .tool",
            "mkdir .tool; ln -s ../../outside/config .tool/config",
            "mkdir .tool; ln ../outside/config .tool/config",
            "mkdir .tool; mkfifo .tool/config",
            "mkdir -p .tool/config/deep",
            "touch .tool",
            "mkdir .tool; chmod 0 .tool .",
        ] {
            let folder = left_by(script);
            write(&folder.path().join("home"), ".tool/config".as_ref(), b"new").unwrap();
            assert_eq!(
                [read(&folder, "home/.tool/config"), read(&folder, "outside/config")],
                ["new", "kept"]
            );
        }
    }

    #[test]
    fn the_commands_own_git_config_is_kept_and_gets_the_identity_once() {
        let folder = left_by("mkdir -p .config/git; printf own >.config/git/config");
        for _ in 0..2 {
            include_git_identity(&folder.path().join("home")).unwrap();
        }
        assert_eq!(
            read(&folder, "home/.config/git/config"),
            format!("[include]\n\tpath = {GIT_IDENTITY}\nown")
        );
    }

    #[test]
    fn a_git_config_behind_a_link_is_left_alone() {
        for script in [
            "ln -s ../../outside .config/git",
            "mkdir .config/git; ln -s ../../../outside/config .config/git",
        ] {
            let folder = left_by(&format!("mkdir .config; {script}"));
            assert!(include_git_identity(&folder.path().join("home")).is_err());
            assert_eq!(read(&folder, "home/.config/git/config"), "kept");
        }
    }
}
