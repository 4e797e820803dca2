//! A body that waits: its beginning in memory, and the rest in a file that has no name.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use bytes::{Bytes, BytesMut};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::HOLD;
use crate::gate::{Permit, Room};
use crate::os::Share;
use crate::policy::{Reason, Refusal};

/// Or a quarter of a small disk.
const KEPT_FOR_THE_LOG: u64 = 128 << 20;
const PIECE: u64 = 128 << 10;
/// This much of a body is in memory whatever the others take.
const ALWAYS_IN_MEMORY: usize = 64 << 10;
/// The bytes that all bodies together may have there beyond that. One HTTP/2 connection can bring 128 of them.
static MEMORY: Semaphore = Semaphore::const_new(128 << 20);

#[derive(Default)]
pub struct Spool {
    beginning: BytesMut,
    memory: Option<SemaphorePermit<'static>>,
    file: Option<(File, Room, Option<Share>)>,
    written: u64,
    read: u64,
}

impl Spool {
    pub fn size(&self) -> u64 {
        self.beginning.len() as u64 + self.written - self.read
    }

    /// All of it is pushed before any is taken.
    pub fn push(&mut self, piece: Bytes, permit: &Permit) -> Result<(), Refusal> {
        if self.file.is_none() && self.beginning.len() < HOLD && self.find_memory(piece.len()) {
            self.beginning.unsplit(piece.into());
            return Ok(());
        }
        self.written += piece.len() as u64;
        let (file, room, _) = match &mut self.file {
            Some(file) => file,
            none => {
                let share = permit.share_of_descriptors(None)?;
                none.insert((permit.spool_file().map_err(failure)?, permit.room_on_disk(), share))
            }
        };
        room.resize(self.written as usize)?;
        leave_room_for_the_log(file).and_then(|()| file.write_all(&piece)).map_err(failure)
    }

    pub fn take(&mut self) -> Option<Result<Bytes, Refusal>> {
        if !self.beginning.is_empty() {
            return Some(Ok(std::mem::take(&mut self.beginning).freeze()));
        }
        let (file, ..) = self.file.as_ref().filter(|_| self.read < self.written)?;
        let mut piece = vec![0; PIECE.min(self.written - self.read) as usize];
        let read = file.read_exact_at(&mut piece, self.read);
        self.read += piece.len() as u64;
        Some(read.map(|()| piece.into()).map_err(failure))
    }

    fn find_memory(&mut self, size: usize) -> bool {
        let wanted = (self.beginning.len() + size).saturating_sub(ALWAYS_IN_MEMORY).min(size);
        if wanted == 0 {
            return true;
        }
        let Ok(more) = MEMORY.try_acquire_many(wanted as u32) else { return false };
        match &mut self.memory {
            Some(memory) => memory.merge(more),
            none => *none = Some(more),
        }
        true
    }
}

fn leave_room_for_the_log(file: &File) -> io::Result<()> {
    let disk = rustix::fs::fstatvfs(file)?;
    let [free, all] = [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
    if free < KEPT_FOR_THE_LOG.min(all / 4) {
        Err(io::Error::other("its disk is nearly full"))
    } else {
        Ok(())
    }
}

fn failure(error: io::Error) -> Refusal {
    Refusal::new(
        Reason::AuditUnavailable,
        format!("the gateway cannot keep this body while it waits: {error}"),
    )
}
