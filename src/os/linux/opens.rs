//! Sees files being opened. The kernel queues the event before `open` returns, so whoever looks here before acting
//! cannot be overtaken by what was read.

use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};
use rustix::io::Errno;

use super::{Locked, walk};

/// What each watch is called.
pub type Watches = std::collections::BTreeMap<i32, String>;

/// Watches each of `names` in `folder`, with all that is beneath it, as it is called under `shown_at`.
pub fn watch_opens(folder: &Path, names: &[PathBuf], shown_at: &Path) -> io::Result<(OwnedFd, Watches)> {
    let (queue, mut places) = (inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?, names.to_vec());
    for name in names.iter().filter(|name| folder.join(name).is_dir()) {
        walk(&folder.join(name), Locked::Fail, |found| {
            let leads_out = |root: PathBuf| {
                !root.join(found.path).canonicalize().is_ok_and(|target| target.starts_with(&root))
            };
            if found.kind == FileType::Symlink && leads_out(folder.join(name)) {
                return Err(io::Error::other(format!(
                    "{} is a link that leads out of its folder",
                    name.join(found.path).display()
                )));
            }
            places.extend((found.kind == FileType::Directory).then(|| name.join(found.path)));
            Ok(found.kind == FileType::Directory)
        })?;
    }
    let watch = |place: &PathBuf| {
        Ok((
            inotify::add_watch(&queue, folder.join(place), WatchFlags::OPEN)?,
            shown_at.join(place).display().to_string(),
        ))
    };
    let watches = places.iter().map(watch).collect::<io::Result<_>>()?;
    Ok((queue, watches))
}

/// The files that were opened since the last call. None stands for some that the kernel cannot name.
pub fn take_opens(queue: impl AsFd, watches: &Watches) -> Vec<Option<String>> {
    let (mut buffer, mut opened) = ([MaybeUninit::uninit(); 4096], Vec::new());
    let mut events = Reader::new(queue, &mut buffer);
    // One that opens files without end must not keep the caller here.
    while opened.len() < 1024 || !events.is_buffer_empty() {
        match events.next() {
            Ok(event) if event.events().intersects(ReadFlags::ISDIR | ReadFlags::IGNORED) => {}
            Ok(event) => opened.push(watches.get(&event.wd()).map(|place| match event.file_name() {
                Some(name) => format!("{place}/{}", OsStr::from_bytes(name.to_bytes()).display()),
                None => place.clone(),
            })),
            Err(Errno::AGAIN) => break,
            Err(Errno::INTR) => {}
            Err(_) => return [opened, vec![None]].concat(),
        }
    }
    opened
}
