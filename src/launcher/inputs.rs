//! Copies the inputs and hashes the copies, so that what is on record is what the command saw.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};

use super::Failure;
use crate::os::{self, At, Found, Locked};
use crate::record::Hashed;

/// `hidden` is canonical. `room` is for all of them together.
pub fn copy(
    inputs: &[PathBuf],
    into: &Path,
    hidden: &[PathBuf],
    room: &mut u64,
) -> Result<Vec<Hashed>, Failure> {
    let mut copied = Vec::new();
    for input in inputs {
        let source = input.canonicalize().at("find the input", input)?;
        let target = into.join(name_of(input).ok_or("the whole file system cannot be an input")?);
        let refuse = |why: &str| Err(format!("{} cannot be an input: {why}", input.display()).into());
        let done = if target.exists() {
            return refuse("another has the same name");
        } else if hidden.iter().any(|hidden| source.starts_with(hidden)) {
            return refuse("it is hidden from every run, or by --hide or --sensitive");
        } else if source.is_dir() {
            copy_folder(&source, &target, hidden, *room)
        } else if source.is_file() {
            File::open(&source).and_then(|file| copy_file(&file, &target, *room))
        } else {
            return refuse("it is neither a regular file nor a folder");
        };
        let (sha256, size) = done.at("copy the input", input)?;
        *room -= size;
        copied.push(Hashed {
            path: os::absolute(input).display().to_string(),
            sha256,
            size,
            sensitive: false,
        });
    }
    Ok(copied)
}

pub fn name_of(input: &Path) -> Option<PathBuf> {
    input.file_name().map(PathBuf::from).or_else(|| input.canonicalize().ok()?.file_name().map(PathBuf::from))
}

/// Returns the hash and the size of what it wrote.
pub fn copy_and_hash(from: impl Read, to: impl Write, limit: u64) -> io::Result<(String, u64)> {
    os::copy_and_hash(from, to, limit)?
        .ok_or_else(|| io::Error::other("the files are larger than --scratch; raise it, or use --mount"))
}

/// Fails on anything but a regular file, even one that was swapped a moment ago.
pub fn open_found(found: &Found) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(found.folder, found.name, flags, Mode::empty())?);
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("a file changed while it was read"))
    }
}

/// The mode for a copy: anyone may read it, and it keeps only whether it is a program.
fn plain_mode(file: &File) -> io::Result<u32> {
    Ok(if file.metadata()?.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 })
}

fn copy_file(from: &File, target: &Path, limit: u64) -> io::Result<(String, u64)> {
    let to = File::create_new(target)?;
    to.set_permissions(Permissions::from_mode(plain_mode(from)?))?;
    copy_and_hash(from, to, limit)
}

/// Its hash is that of the lines that `sha256sum` would print for its files, in the order of their names' bytes.
fn copy_folder(source: &Path, target: &Path, hidden: &[PathBuf], limit: u64) -> io::Result<(String, u64)> {
    let make = |path: &Path| fs::create_dir(path).and_then(|()| os::set_mode(path, 0o755));
    make(target)?;
    let (mut hashes, mut total) = (BTreeMap::new(), 0);
    os::walk(source, Locked::Fail, |found| {
        let copy = target.join(found.path);
        let (sha256, size) = match found.kind {
            _ if hidden.contains(&source.join(found.path)) => return Ok(false),
            FileType::Directory => return make(&copy).map(|()| true),
            FileType::RegularFile => copy_file(&open_found(found)?, &copy, limit - total)?,
            FileType::Symlink => {
                let points_to = fs::read_link(source.join(found.path))?;
                symlink(&points_to, &copy)?;
                (format!("link:{}", os::sha256(points_to.as_os_str().as_encoded_bytes())), 0)
            }
            _ => return Ok(false),
        };
        total += size;
        hashes.insert(found.path.as_os_str().as_encoded_bytes().to_vec(), sha256);
        Ok(false)
    })?;
    let lines = hashes.iter().flat_map(|(path, sha256)| [sha256.as_bytes(), b"  ./", path, b"\n"].concat());
    Ok((os::sha256(&lines.collect::<Vec<_>>()), total))
}
