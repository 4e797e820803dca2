//! Makes a command's output safe for a terminal that it was not given.
//!
//! Some sequences make a terminal answer as if someone had typed, and others write the clipboard.

use anstyle_parse::{Params, Parser, Perform};

#[derive(Default)]
pub struct Screen(Parser);

impl Screen {
    /// Keeps text and colours, and the cursor movements that progress bars use.
    pub fn filter(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut kept = Kept::default();
        bytes.iter().for_each(|byte| self.0.advance(&mut kept, *byte));
        kept.0.into()
    }
}

#[derive(Default)]
struct Kept(String);

impl Perform for Kept {
    fn print(&mut self, c: char) {
        self.0.extend((!c.is_control()).then_some(c));
    }

    fn execute(&mut self, byte: u8) {
        self.0.extend(b"\n\r\t\x08".contains(&byte).then_some(char::from(byte)));
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], is_too_long: bool, action: u8) {
        if intermediates.is_empty() && !is_too_long && b"mKABCDG".contains(&action) {
            let param = |parts: &[u16]| parts.iter().map(u16::to_string).collect::<Vec<_>>().join(":");
            let params: Vec<_> = params.iter().map(param).collect();
            self.0 += &format!("\x1b[{}{}", params.join(";"), char::from(action));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn colours_stay_and_questions_go() {
        let written =
            "\x1b[1;38:5:9mré\x1b[0m\r\n\x1b[6n\x1b]52;c;aGk=\x07\x1bP$qm\x1b\\\x1b[>0c\u{9b}\x05\x1bZ!";
        let mut screen = Screen::default();
        let kept: Vec<_> = written.bytes().flat_map(|byte| screen.filter(&[byte])).collect();
        assert_eq!(String::from_utf8(kept).unwrap(), "\x1b[1;38:5:9mré\x1b[0m\r\n!");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn no_other_sequence_gets_through(written in "[\x1b\\[\\]0-9;?mnKcP\x07\x05\u{9b}\u{90}a]{0,40}") {
            let kept = String::from_utf8(Screen::default().filter(written.as_bytes())).unwrap();
            prop_assert!(!kept.contains(|c: char| c.is_control() && c != '\x1b'));
            for sequence in kept.split('\x1b').skip(1) {
                let action = sequence.strip_prefix('[').map(|rest| rest.trim_start_matches(|c| "0123456789;".contains(c)));
                prop_assert!(action.is_some_and(|action| action.starts_with(['m', 'K'])), "{kept:?}");
            }
        }
    }
}
