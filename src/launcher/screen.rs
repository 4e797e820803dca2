//! Makes a command's output safe for the user's terminal.
//!
//! Some sequences use the clipboard, move files or windows, or make the terminal type text that the command
//! chose. Terminals keep gaining more, so only those that are known to stay on the screen get through.

use super::escapes::{Token, Tokenizer};

/// The private modes that may be set: for keys, the cursor, wrapping, the mouse, focus, the alternate screen,
/// pastes, synchronized output, and notices of a new colour scheme or size.
const PRIVATE_MODES: [u16; 34] = [
    1, 4, 5, 6, 7, 9, 12, 25, 45, 47, 66, 67, 69, 1000, 1002, 1003, 1004, 1005, 1006, 1007, 1015, 1016, 1034,
    1036, 1039, 1047, 1048, 1049, 2004, 2026, 2027, 2031, 2048, 7727,
];
/// A click on a link of another scheme would start whichever program handles it.
const LINK_SCHEMES: [&str; 3] = ["https://", "http://", "file://"];

pub struct Screen {
    tokenizer: Tokenizer,
    access: Access,
    /// Whether the command has tried to write or read the clipboard.
    pub has_dropped_clipboard: bool,
}

/// How much of the terminal a command may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Text, colours, and the cursor movements that progress bars use. Nothing makes the terminal answer.
    Lines,
    /// All that a full-screen program draws with, and questions whose answers it cannot choose.
    FullScreen,
}

/// A control sequence, in the parts that ECMA-48 gives it.
struct Csi<'a> {
    private: &'a str,
    parameters: &'a str,
    intermediates: &'a str,
    action: char,
}

impl Screen {
    pub fn new(access: Access) -> Self {
        Self { tokenizer: Tokenizer::default(), access, has_dropped_clipboard: false }
    }

    /// Returns only whole characters and sequences, so the terminal is never left in the middle of one.
    pub fn filter(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut kept = String::with_capacity(bytes.len());
        self.tokenizer.feed(bytes, |token| {
            self.has_dropped_clipboard |= matches!(token, Token::Osc { body, .. } if body.starts_with("52;"));
            match self.access {
                Access::Lines => keep_for_lines(token, &mut kept),
                Access::FullScreen => keep_for_full_screen(token, &mut kept),
            }
        });
        kept.into()
    }
}

fn keep_for_lines(token: Token, kept: &mut String) {
    let is_plain =
        |csi: Csi| csi.private.is_empty() && csi.intermediates.is_empty() && "mKABCDG".contains(csi.action);
    match token {
        Token::Text(c) | Token::Control(c @ ('\n' | '\r' | '\t' | '\x08')) => kept.push(c),
        Token::Csi(sequence) if Csi::parse(sequence).is_some_and(is_plain) => {
            kept.extend(["\x1b[", sequence])
        }
        _ => {}
    }
}

fn keep_for_full_screen(token: Token, kept: &mut String) {
    match token {
        // From the bell to the shifts between character sets.
        Token::Text(c) | Token::Control(c @ '\x07'..='\x0f') => kept.push(c),
        Token::Escape(sequence) if is_safe_escape(sequence) => kept.extend(["\x1b", sequence]),
        Token::Osc { body, terminator } if is_safe_osc(body) => kept.extend(["\x1b]", body, terminator]),
        Token::Csi(sequence) => match Csi::parse(sequence) {
            Some(csi) if csi.sets_private_modes() => {
                let is_safe = |mode: &&str| mode.parse().is_ok_and(|mode| PRIVATE_MODES.contains(&mode));
                let modes: Vec<_> = csi.parameters.split(';').filter(is_safe).collect();
                if !modes.is_empty() {
                    *kept += &format!("\x1b[?{}{}", modes.join(";"), csi.action);
                }
            }
            Some(csi) if csi.is_safe() => kept.extend(["\x1b[", sequence]),
            _ => {}
        },
        _ => {}
    }
}

fn is_safe_escape(sequence: &str) -> bool {
    match sequence.as_bytes() {
        // The saved cursor, the keypad, moves by a line, tab stops and a reset.
        [action] => b"78=>DEHMc".contains(action),
        // Character sets for drawing lines, and lines of double size.
        [intermediate, _] => b"()*+#".contains(intermediate),
        _ => false,
    }
}

fn is_safe_osc(body: &str) -> bool {
    let (number, argument) = body.split_once(';').unwrap_or((body, ""));
    let is_numbers = |text: &str| text.chars().all(|c| c.is_ascii_digit() || c == ';');
    match number {
        // The title. Asking for it back is refused, so it cannot be used to type.
        "0" | "1" | "2" => true,
        // Questions about the colours, by which programs choose a light or a dark theme.
        "4" => argument.strip_suffix(";?").is_some_and(is_numbers),
        "10" | "11" | "12" if argument == "?" => true,
        // The cursor's colour.
        "12" => argument.chars().all(|c| c.is_ascii_alphanumeric() || "#:/".contains(c)),
        // Back to the user's own colours.
        "104" | "110" | "111" | "112" => is_numbers(argument),
        "8" => argument.split_once(';').is_some_and(|(_, target)| {
            target.is_empty() || LINK_SCHEMES.iter().any(|scheme| target.starts_with(scheme))
        }),
        // A progress bar. The other uses of this number show notifications and start programs.
        "9" => argument.strip_prefix("4;").is_some_and(is_numbers),
        _ => false,
    }
}

impl<'a> Csi<'a> {
    fn parse(sequence: &'a str) -> Option<Self> {
        let (rest, action) = sequence.split_at_checked(sequence.len().checked_sub(1)?)?;
        let (private, rest) = rest.split_at(usize::from(rest.starts_with(['<', '=', '>', '?'])));
        let (parameters, intermediates) =
            rest.split_at(rest.find(|c| !matches!(c, '0'..=';')).unwrap_or(rest.len()));
        Some(Self { private, parameters, intermediates, action: action.chars().next()? })
    }

    /// Whether it sets, resets, saves or restores them.
    fn sets_private_modes(&self) -> bool {
        self.private == "?" && self.intermediates.is_empty() && "hlsr".contains(self.action)
    }

    fn is_safe(&self) -> bool {
        let first = self.parameters.split(';').next().unwrap_or_default();
        match (self.private, self.intermediates, self.action) {
            // Moving, erasing, inserting, scrolling, tabs, colours, margins and the saved cursor.
            (
                "",
                "",
                '@'..='M' | 'P' | 'S' | 'T' | 'X' | 'Z' | '`' | 'a' | 'b' | 'd'..='g' | 'm' | 'r' | 's' | 'u',
            ) => true,
            ("?", "", 'J' | 'K') => true,
            // Insert mode, newline mode, and the normal cursor of screen and tmux.
            ("", "", 'h' | 'l') => matches!(self.parameters, "4" | "20" | "34"),
            // Of the window operations, only saving and restoring the title.
            ("", "", 't') => matches!(first, "22" | "23"),
            // The cursor's shape, and a soft reset.
            ("", " ", 'q') | ("", "!", 'p') => true,
            // How keys are reported, in xterm's way and in kitty's.
            (">" | "?", "", 'm') | (">", "", 'n') | ("<" | "=" | ">" | "?", "", 'u') => true,
            // Questions: what terminal this is, whether it has a mode, where the cursor is, and the colour scheme.
            ("" | ">", "", 'c') | (">", "", 'q') => matches!(self.parameters, "" | "0"),
            ("" | "?", "$", 'p') => true,
            ("" | "?", "", 'n') => matches!(self.parameters, "5" | "6" | "996"),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn byte_by_byte(access: Access, written: impl AsRef<[u8]>) -> String {
        let mut screen = Screen::new(access);
        String::from_utf8(written.as_ref().iter().flat_map(|byte| screen.filter(&[*byte])).collect()).unwrap()
    }

    #[test]
    fn colours_stay_and_questions_go() {
        let written =
            "\x1b[1;38:5:9mré\x1b[0m\r\n\x1b[6n\x1b]52;c;aGk=\x07\x1bP$qm\x1b\\\x1b[>0c\u{9b}\x05\x1bZ!";
        assert_eq!(byte_by_byte(Access::Lines, written), "\x1b[1;38:5:9mré\x1b[0m\r\n!");
    }

    #[test]
    fn what_a_full_screen_program_draws_with_passes_unchanged() {
        let written = "\x1b[?1049h\x1b[22;0;0t\x1b[?1h\x1b=\x1b[;5H\x1b[m\x1b[4:3m\x1b[>4;m\x1b[>7u\x1b[?u\x1b[<u\x1b[c\
            \x1b[6n\x1b[>0q\x1b[?2026$p\x1b[?1006;1000h\x1b[2 q\x1b(0q\x1b(B\x1b7\x1bM\x1b8\x1b]0;✳ títle\x07\
            \x1b]11;?\x1b\\\x1b]8;id=1;https://a.test/\x1b\\link\x1b]8;;\x1b\\\x1b]9;4;3;\x07日本\x07\r\n";
        assert_eq!(byte_by_byte(Access::FullScreen, written), written);
    }

    #[test]
    fn what_acts_on_the_host_is_dropped() {
        for (what, sequence) in [
            ("writing the clipboard", "\x1b]52;c;aGk=\x07"),
            ("reading the clipboard", "\x1b]52;c;?\x1b\\"),
            ("a number with a leading zero", "\x1b]052;c;aGk=\x07"),
            ("a control within the number", "\x1b]5\x002;c;aGk=\x07"),
            ("a control before the bracket", "\x1b\0]52;c;aGk=\u{9c}"),
            ("a title that is cut short", "\x1b]0;t\x1b]52;c;aGk=\x07"),
            ("a title with a C1 control", "\x1b]0;t\u{9d}52;c;aGk=\x07"),
            ("kitty's clipboard", "\x1b]5522;type=read;\x1b\\\x1b[?5522h"),
            ("file transfer", "\x1b]1337;File=name=eA==:eA==\x07\x1b]5113;ac=send\x1b\\"),
            ("an image read from a file", "\x1b_Gt=f;L2V0Yy9wYXNzd2Q=\x1b\\"),
            ("tmux's passthrough", "\x1bPtmux;\x1b\x1b]52;c;aGk=\x07\x1b\\"),
            ("screen's passthrough", "\x1bP\x1b]52;c;aGk=\x07\x1b\\"),
            ("tmux's control mode", "\x1bP1000p%begin\n\x1b\\"),
            ("questions that are echoed", "\x1bP$qls\x1b\\\x1bP+q6c73\x1b\\\x1b]50;?\x07\x05"),
            ("window operations", "\x1b[2t\x1b[3;0;0t\x1b[8;1;1t\x1b[?3h\x1b[?1043h"),
            ("window reports", "\x1b[21t\x1b[021t\x1b[20t\x1b[13t\x1b[1;1;1;1;1;1*y"),
            ("the printer", "\x1b[5i\x1b[?5i"),
            ("notifications", "\x1b]9;hi\x07\x1b]777;notify;a;b\x07\x1b]99;;hi\x1b\\"),
            ("starting a program", "\x1b]9;7;calc\x07\x1b]8;;ssh://a.test\x07"),
            ("the folder of new tabs", "\x1b]7;file:///tmp\x07"),
            ("leaving UTF-8", "\x1b%@\x1b G\x1b[?2l"),
        ] {
            assert_eq!(byte_by_byte(Access::FullScreen, format!("a{sequence}b")), "ab", "{what}");
        }
    }

    #[test]
    fn an_eight_bit_control_starts_nothing() {
        assert_eq!(byte_by_byte(Access::FullScreen, "\u{9d}52;c;aGk=\u{9c}"), "52;c;aGk=");
        assert_eq!(byte_by_byte(Access::FullScreen, b"\x9b21t\xe2\x9d52"), "\u{fffd}21t\u{fffd}52");
    }

    #[test]
    fn a_safe_mode_is_set_even_beside_one_that_is_not() {
        assert_eq!(byte_by_byte(Access::FullScreen, "\x1b[?3;25;1043h"), "\x1b[?25h");
    }

    #[test]
    fn an_overlong_sequence_is_dropped_whole() {
        let digits = "1".repeat(9000);
        assert_eq!(byte_by_byte(Access::FullScreen, format!("\x1b]0;{digits}\x07\x1b[{digits}mb")), "b");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn no_other_sequence_gets_through(written in "[\x1b\\[\\]0-9;?mnKcP\x07\x05\u{9b}\u{90}a]{0,40}") {
            let kept = byte_by_byte(Access::Lines, written);
            prop_assert!(!kept.contains(|c: char| c.is_control() && c != '\x1b'));
            for sequence in kept.split('\x1b').skip(1) {
                let action = sequence.strip_prefix('[').map(|rest| rest.trim_start_matches(|c| "0123456789;".contains(c)));
                prop_assert!(action.is_some_and(|action| action.starts_with(['m', 'K'])), "{kept:?}");
            }
        }

        #[test]
        fn dropping_one_sequence_never_forms_another(
            written in "(\x1b|\x1b\\]|\x1b\\[|\x1bP|\\]|\\\\|52;|0;|21|t|\x07|\x18|\0|\u{9d}|\u{9c}|é){0,16}"
        ) {
            let kept = byte_by_byte(Access::FullScreen, &written);
            prop_assert_eq!(&Screen::new(Access::FullScreen).filter(written.as_bytes()), kept.as_bytes());
            prop_assert_eq!(&byte_by_byte(Access::FullScreen, &kept), &kept);
            for unsafe_start in ["\x1b]52", "\x1b[21t", "\x1bP", "\u{9d}"] {
                prop_assert!(!kept.contains(unsafe_start), "{kept:?}");
            }
        }
    }
}
