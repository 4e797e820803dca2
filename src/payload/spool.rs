//! A body that waits: its beginning in memory, and the rest in a file that has no name.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use bytes::{Bytes, BytesMut};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::HOLD;
use crate::gate::{Permit, Seat};
use crate::os::Share;
use crate::policy::{Reason, Refusal};

const PIECE: u64 = 128 << 10;
/// This much of a body is in memory whatever the others take.
const ALWAYS_IN_MEMORY: usize = 64 << 10;
/// The bytes that all bodies together may have there beyond that. One HTTP/2 connection can bring 128 of them.
static MEMORY: Semaphore = Semaphore::const_new(128 << 20);

#[derive(Default)]
pub struct Spool {
    beginning: BytesMut,
    memory: Option<SemaphorePermit<'static>>,
    file: Option<(File, Option<Share>)>,
    written: u64,
    read: u64,
    /// One for each mebibyte of the file.
    room: Vec<Seat>,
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
        while (self.room.len() as u64) << 20 < self.written {
            self.room.push(permit.spool_room()?);
        }
        let (file, _) = match &mut self.file {
            Some(file) => file,
            none => {
                let share = permit.share_of_descriptors(None)?;
                none.insert((permit.spool_file().map_err(failure)?, share))
            }
        };
        file.write_all(&piece).map_err(failure)
    }

    pub fn take(&mut self) -> Option<Result<Bytes, Refusal>> {
        if !self.beginning.is_empty() {
            return Some(Ok(std::mem::take(&mut self.beginning).freeze()));
        }
        let (file, _) = self.file.as_ref().filter(|_| self.read < self.written)?;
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

fn failure(error: io::Error) -> Refusal {
    Refusal::new(
        Reason::AuditUnavailable,
        format!("the gateway cannot keep this body while it waits: {error}"),
    )
}
