//! The files that a sandbox gets in place of the system's own.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::addresses::{HOSTNAME, RESOLVER};
use super::plan::SCRATCH;
use super::{Folder, GitSetting, OWN_FILES, Plan, Share, environment, git};
use crate::os::{At, FileError};
use crate::tls;

pub const BUNDLE: &str = "/run/egressd/bundle.pem";
pub const JAVA_STORE: &str = "/run/egressd/bundle.jks";
pub const APT_CONFIG: &str = "/run/egressd/apt.conf";
pub const GIT_IDENTITY: &str = "/run/egressd/gitconfig";

/// Where distributions keep the roots that wget, apt and others read whatever the environment says.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// They are filled after the mounts are made, so that the gateway can start meanwhile.
pub fn fill_client_files(
    folder: &Folder,
    first_root: &str,
    mut roots: File,
    git_identity: &[GitSetting],
) -> Result<Vec<Share>, FileError> {
    let mut bundle = first_root.to_owned();
    roots.read_to_string(&mut bundle).at("read", BUNDLE.as_ref())?;
    // apt makes the folders that it needs only beneath these two.
    let apt = format!(
        r#"Dir::State "{SCRATCH}/" {{ lists ".apt/lists/"; }};
Dir::Cache "{SCRATCH}/" {{ archives ".apt/archives/"; pkgcache ""; srcpkgcache ""; }};
"#
    );
    let git = git::config_text(git_identity);
    [
        (BUNDLE, bundle.as_bytes()),
        (JAVA_STORE, &tls::java_store(&bundle)),
        (APT_CONFIG, apt.as_bytes()),
        (GIT_IDENTITY, git.as_bytes()),
    ]
    .into_iter()
    .map(|(target, content)| own_file(folder, target, content))
    .collect()
}

pub fn own_files(folder: &Folder) -> Share {
    Share { source: folder.path().join("own"), target: OWN_FILES.into(), writable: false }
}

pub fn replacements(plan: &Plan, folder: &Folder, (uid, gid): (u32, u32)) -> Result<Vec<Share>, FileError> {
    let shell = environment::shell(plan);
    let passwd = format!("agent:x:{uid}:{gid}::{SCRATCH}:{shell}\nnobody:x:65534:65534::/:/bin/false\n");
    let files = [
        ("passwd", passwd.as_str()),
        ("group", &format!("agent:x:{gid}:\nnogroup:x:65534:\n")),
        ("resolv.conf", &format!("nameserver {}\n", RESOLVER.ip())),
        (
            "hosts",
            &format!(
                "127.0.0.1 localhost {HOSTNAME} localhost.localdomain\n::1 localhost ip6-localhost ip6-loopback\n"
            ),
        ),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
    ];
    let bundle = own_file(folder, BUNDLE, b"")?.source;
    let mut shares: Vec<_> = SYSTEM_BUNDLES
        .map(|target| Share { source: bundle.clone(), target: target.into(), writable: false })
        .into();
    for (name, content) in files {
        shares.push(Share {
            source: folder.write(&format!("own/{name}"), content)?,
            target: Path::new("/etc").join(name),
            writable: false,
        });
    }
    Ok(shares)
}

fn own_file(folder: &Folder, target: &str, content: &[u8]) -> Result<Share, FileError> {
    let source = folder.write(&target.replacen(OWN_FILES, "own", 1), content)?;
    Ok(Share { source, target: target.into(), writable: false })
}
