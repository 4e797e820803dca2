//! The files that a sandbox gets in place of the system's own.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::Path;

use super::plan::SCRATCH;
use super::protocol::RESOLVER;
use super::{Folder, OWN_FILES, Share};
use crate::os::{At, FileError};

pub const BUNDLE: &str = "/run/egressd/bundle.pem";
pub const BUNDLE_ON_HOST: &str = "own/bundle.pem";

/// Where distributions keep the roots that wget, apt and others read whatever the environment says.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// It is filled after the mounts are made, so that the gateway can start meanwhile.
pub fn fill_bundle(folder: &Folder, first: &str, mut rest: File) -> Result<(), FileError> {
    let path = folder.write(BUNDLE_ON_HOST, first)?;
    let mut fill = || {
        let mut file = File::options().write(true).open(&path)?;
        file.seek(SeekFrom::End(0)).and_then(|_| io::copy(&mut rest, &mut file))
    };
    fill().map(drop).at("write", &path)
}

pub fn own_files(folder: &Folder) -> Share {
    Share { source: folder.path().join("own"), target: OWN_FILES.into(), writable: false }
}

pub fn replacements(folder: &Folder, (uid, gid): (u32, u32)) -> Result<Vec<Share>, FileError> {
    let passwd = format!("agent:x:{uid}:{gid}::{SCRATCH}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n");
    let files = [
        ("passwd", passwd.as_str()),
        ("group", &format!("agent:x:{gid}:\nnogroup:x:65534:\n")),
        ("resolv.conf", &format!("nameserver {}\n", RESOLVER.ip())),
        ("hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n"),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
    ];
    let bundle = folder.write(BUNDLE_ON_HOST, "")?;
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
