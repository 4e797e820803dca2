//! Takes out of a JSON string what can be neither passed nor overwritten in place: what cannot be scanned, an archive
//! with a secret in it, and an attached file with one. The string gets shorter, and spaces after its closing quote
//! keep the length of the body.

use super::attachments::Attachment;
use super::json_strings::MIN_STRING;
use super::layer::{Job, Layer};
use super::stretches::stretches;
use super::{Cover, Found, quoted_archives};

/// Looks at a string up to three times. Each look has its own job, so that a bomb which used up the credit of one does
/// not make harmless text fail the next.
pub struct Withholder {
    string_job: Job,
    stretch_job: Job,
    check_job: Job,
    /// What was withheld, for the log. These have no ranges.
    pub found: Vec<Found>,
}

impl Withholder {
    pub fn new(job: &Job) -> Self {
        Self { string_job: job.fork(), stretch_job: job.fork(), check_job: job.fork(), found: Vec::new() }
    }

    /// The least credit that any of its jobs has left.
    pub fn credit(&self) -> usize {
        self.string_job.credit.min(self.stretch_job.credit).min(self.check_job.credit)
    }

    /// `quoted` is the content of a string and its closing quote.
    pub fn clean(&mut self, quoted: &mut [u8]) {
        let Some(content) = self.cleaned(&quoted[..quoted.len() - 1]) else { return };
        quoted.fill(b' ');
        quoted[..content.len()].copy_from_slice(&content);
        quoted[content.len()] = b'"';
    }

    /// Returns None if the string can stay. The result is never longer than the string.
    fn cleaned(&mut self, string: &[u8]) -> Option<Vec<u8>> {
        let examined = Examined::new(string, &mut self.string_job);
        if examined.found.is_empty() {
            return None;
        }
        let attachment = Attachment::parse(string);
        let content = match attachment.as_ref().and_then(Attachment::replacement) {
            Some(file) => file,
            None => {
                let note = examined.note?;
                let encoded = attachment.filter(|_| stretches(string).len() == 1);
                let encoded = encoded.and_then(|attachment| attachment.with_content(note.as_bytes()));
                encoded
                    .or_else(|| self.without_stretches(string))
                    .unwrap_or_else(|| cut(&note, string).into())
            }
        };
        self.found.extend(examined.found.into_iter().map(Found::without_ranges));
        Some(content)
    }

    /// Returns None if the string is no better for it.
    fn without_stretches(&mut self, string: &[u8]) -> Option<Vec<u8>> {
        let mut content = Vec::new();
        let mut copied = 0;
        for stretch in stretches(string).into_iter().filter(|stretch| stretch.len() >= MIN_STRING) {
            let text = &string[stretch.clone()];
            if let Some(note) = Examined::new(text, &mut self.stretch_job).note {
                content.extend(&string[copied..stretch.start]);
                content.extend(cut(&note, text));
                copied = stretch.end;
            }
        }
        content.extend(&string[copied..]);
        Examined::new(&content, &mut self.check_job).note.is_none().then_some(content)
    }
}

/// The result of scanning some text by itself.
struct Examined {
    /// The secrets, and a finding for the fault if there was one.
    found: Vec<Found>,
    /// What to put in place of the text, if it must be withheld.
    note: Option<String>,
}

impl Examined {
    fn new(text: &[u8], job: &mut Job) -> Self {
        let is_packed = |found: &Found| found.cover == Cover::Compressed;
        let mut fault = Layer::new(0, &[]).feed_in_pieces(text, true, job).err();
        let mut found = std::mem::take(&mut job.found);
        for bytes in quoted_archives::readings(text) {
            if fault.is_some() || found.iter().any(is_packed) {
                break;
            }
            fault = Layer::new(0, &[]).feed_in_pieces(&bytes, true, job).err();
            // A secret that is not compressed was found in the text itself.
            found.extend(job.found.drain(..).filter(is_packed));
        }
        let has_packed_secret = found.iter().any(is_packed);
        let note = match fault {
            Some(fault) => Some(format!("[withheld by egressd: {fault}]")),
            None => has_packed_secret.then(|| "[withheld by egressd: it has a secret]".to_owned()),
        };
        found.extend(fault.map(Found::unscannable));
        Self { found, note }
    }
}

/// Returns as much of `note` as fits in the place of `text`.
fn cut<'a>(note: &'a str, text: &[u8]) -> &'a [u8] {
    &note.as_bytes()[..note.len().min(text.len())]
}
