mod encodings;
mod false_alarms;
mod formats;
mod limits;
mod redaction;
mod withholding;

use std::io::Write;

use super::*;

/// Made up, and in two parts, so that no scanner stops at this file.
const TOKEN: &str = concat!("ghp", "_Ab3dEf6hIj9lMn2pQr5tUv8xYz1bCd4fGh7j");

/// What a gateway that refuses at the first finding would have let go, and found.
struct Passage {
    sent: Vec<u8>,
    found: Vec<Found>,
    fault: Option<Unscannable>,
}

/// `sizes` cut it into pieces, with a pause after each. If it `masks`, it goes on to the end.
fn pass(lexicon: &Lexicon, declared: &[Coding], bytes: &[u8], sizes: &[usize], masks: bool) -> Passage {
    pass_through(Screen::new(lexicon.clone(), declared), bytes, sizes, masks)
}

fn pass_through(mut screen: Screen, mut bytes: &[u8], sizes: &[usize], masks: bool) -> Passage {
    let mut passage = Passage { sent: Vec::new(), found: Vec::new(), fault: None };
    let mut sizes = sizes.iter().chain(sizes.is_empty().then_some(&usize::MAX)).cycle();
    loop {
        let piece = bytes.split_off(..bytes.len().min(*sizes.next().unwrap())).unwrap();
        let Scan { found, fault } =
            screen.push(piece, if bytes.is_empty() { Pace::End } else { Pace::Pause });
        found.iter().for_each(|found| screen.blot(found));
        passage.found.extend(found);
        passage.fault = fault;
        if fault.is_some() || (!masks && !passage.found.is_empty()) {
            return passage;
        }
        passage.sent.extend(screen.take());
        if bytes.is_empty() {
            return passage;
        }
    }
}

fn kinds(text: impl AsRef<[u8]>) -> Vec<&'static str> {
    let scan = Lexicon::default().scan(text.as_ref());
    assert_eq!(scan.fault, None);
    let mut kinds: Vec<_> = scan.found.iter().map(|found| found.label.kind).collect();
    kinds.dedup();
    kinds
}

fn compress(coding: Coding, bytes: &[u8]) -> Vec<u8> {
    use flate2::Compression;
    use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
    let mut packed = Vec::new();
    let mut writer: Box<dyn Write> = match coding {
        Coding::Gzip => Box::new(GzEncoder::new(&mut packed, Compression::default())),
        Coding::Deflate => Box::new(ZlibEncoder::new(&mut packed, Compression::default())),
        Coding::BareDeflate => Box::new(DeflateEncoder::new(&mut packed, Compression::default())),
        Coding::AwsChunks => {
            let chunk = |data: &[u8]| {
                [format!("{:x};chunk-signature=ab\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()
            };
            return bytes
                .chunks(30)
                .flat_map(chunk)
                .chain(*b"0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n")
                .collect();
        }
        Coding::Brotli => Box::new(brotli::CompressorWriter::new(&mut packed, 4096, 2, 18)),
        Coding::Zstd => Box::new(zstd::Encoder::new(&mut packed, 3).unwrap().auto_finish()),
    };
    writer.write_all(bytes).unwrap();
    drop(writer);
    packed
}

/// One entry, with no directory after it.
fn zip(flags: u8, method: u8, data: &[u8]) -> Vec<u8> {
    [&b"PK\x03\x04\x14\0"[..], &[flags, 0, method, 0], &[0; 16], &[5, 0, 2, 0], b"a.txt\0\0", data].concat()
}

/// The same on every run.
fn noise(size: usize) -> Vec<u8> {
    let mut state = 0x2545_f491_4f6c_dd1d_u64;
    let next = |_| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state >> 32) as u8
    };
    (0..size).map(next).collect()
}
