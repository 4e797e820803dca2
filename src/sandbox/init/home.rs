//! The files that the command finds in its home.
//!
//! A home may have lasted from an earlier run, which can have left links, pipes and locked folders in it.
//! No link is followed here, since this process can reach things that the command cannot.

use std::path::Path;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::os::{FileError, UntrustedFolder};
use crate::sandbox::etc::{BUNDLE, GIT_IDENTITY};
use crate::sandbox::plan::SCRATCH;
use crate::sandbox::protocol::Job;
use crate::tls;

const NSS_DATABASE: &str = ".pki/nssdb/cert9.db";
/// Git reads this before `~/.gitconfig`, so a name that is set there wins.
const GIT_CONFIG: &str = ".config/git/config";
const MAX_GIT_CONFIG: u64 = 1 << 20;
const MODE: u32 = 0o644;

pub fn furnish(job: &Job) -> Result<(), FileError> {
    let home = UntrustedFolder::new(SCRATCH.into());
    if let Some(database) = has_nss().then(nss_database).flatten() {
        home.write(NSS_DATABASE.as_ref(), &database, MODE)?;
    }
    for (name, text) in &job.home_files {
        home.write(name, text.as_bytes(), MODE)?;
    }
    if job.has_git_identity { include_git_identity(SCRATCH.as_ref()) } else { Ok(()) }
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
/// A config that the command has put behind a link, or that cannot be read, is left alone.
fn include_git_identity(root: &Path) -> Result<(), FileError> {
    let home = UntrustedFolder::new(root.into());
    let path = Path::new(GIT_CONFIG);
    let config = match home.read(path, MAX_GIT_CONFIG) {
        Some(config) => config,
        None if home.has(path) || path.ancestors().any(|step| root.join(step).is_symlink()) => return Ok(()),
        None => Vec::new(),
    };
    if String::from_utf8_lossy(&config).contains(GIT_IDENTITY) {
        return Ok(());
    }
    let include = format!("[include]\n\tpath = {GIT_IDENTITY}\n");
    home.write(path, &[include.as_bytes(), &config].concat(), MODE)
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
            UntrustedFolder::new(folder.path().join("home"))
                .write(".tool/config".as_ref(), b"new", MODE)
                .unwrap();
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
            include_git_identity(&folder.path().join("home")).unwrap();
            assert_eq!(read(&folder, "home/.config/git/config"), "kept");
        }
    }
}
