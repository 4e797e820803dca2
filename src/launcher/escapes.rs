//! Splits what is written to a terminal into text and whole control sequences (ECMA-48), however it was cut.
//!
//! Each sequence keeps its exact spelling, since terminals tell an empty parameter from a zero.

const ESC: char = '\x1b';
const BEL: char = '\x07';
const CANCEL: [char; 2] = ['\x18', '\x1a'];
/// The string terminator as one C1 character.
const C1_TERMINATOR: char = '\u{9c}';
/// A longer sequence is dropped. This leaves room for a hyperlink.
const MAX_SEQUENCE: usize = 8 << 10;

/// Device control strings, and all other strings but OSC, yield no token. Nor does any C1 character.
#[derive(Debug, PartialEq)]
pub enum Token<'a> {
    Text(char),
    /// A C0 character other than ESC.
    Control(char),
    /// The characters after ESC.
    Escape(&'a str),
    /// The characters after `ESC [`.
    Csi(&'a str),
    Osc {
        body: &'a str,
        terminator: &'static str,
    },
}

#[derive(Default)]
pub struct Tokenizer {
    state: State,
    sequence: String,
    /// The first bytes of a character that the next write will complete.
    partial: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Ground,
    Escape,
    Csi,
    Osc,
    /// An ESC came in an OSC, and a backslash would end it.
    OscEnding,
    DroppedString,
}

impl Tokenizer {
    /// Bytes that are not UTF-8 become U+FFFD, so none can act as an 8-bit control.
    pub fn feed(&mut self, bytes: &[u8], mut emit: impl FnMut(Token)) {
        let mut input = std::mem::take(&mut self.partial);
        input.extend(bytes);
        let mut chunks = input.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            for c in chunk.valid().chars() {
                self.advance(c, &mut emit);
            }
            let is_incomplete =
                str::from_utf8(chunk.invalid()).is_err_and(|error| error.error_len().is_none());
            if is_incomplete && chunks.peek().is_none() {
                self.partial = chunk.invalid().into();
            } else if !chunk.invalid().is_empty() {
                self.advance(char::REPLACEMENT_CHARACTER, &mut emit);
            }
        }
    }

    fn advance(&mut self, c: char, emit: &mut impl FnMut(Token)) {
        match (self.state, c) {
            (State::Osc, ESC) => self.state = State::OscEnding,
            (State::Osc, BEL) => self.end_osc("\x07", emit),
            (State::Osc, C1_TERMINATOR) | (State::OscEnding, '\\') => self.end_osc("\x1b\\", emit),
            (State::OscEnding, _) => {
                self.begin(State::Escape);
                self.advance(c, emit);
            }
            (_, ESC) => self.begin(State::Escape),
            (_, _) if CANCEL.contains(&c) => self.begin(State::Ground),
            (State::DroppedString, BEL | C1_TERMINATOR) => self.begin(State::Ground),
            (State::DroppedString, _) => {}
            (State::Osc, _) if c.is_control() || self.sequence.len() >= MAX_SEQUENCE => {
                self.begin(State::DroppedString);
            }
            (State::Osc, _) => self.sequence.push(c),
            (_, '\0'..='\x1f') => emit(Token::Control(c)),
            (_, _) if c.is_control() => {}
            (State::Ground, _) => emit(Token::Text(c)),
            (State::Escape, '[') if self.sequence.is_empty() => self.begin(State::Csi),
            (State::Escape, ']') if self.sequence.is_empty() => self.begin(State::Osc),
            // DCS, SOS, PM and APC, and the title string of screen and tmux.
            (State::Escape, 'P' | 'X' | '^' | '_' | 'k') if self.sequence.is_empty() => {
                self.begin(State::DroppedString);
            }
            (State::Escape, ' '..='/') | (State::Csi, ' '..='?') => {
                if self.sequence.len() < MAX_SEQUENCE {
                    self.sequence.push(c);
                }
            }
            (State::Escape | State::Csi, '0'..='~') => {
                if self.sequence.len() < MAX_SEQUENCE {
                    self.sequence.push(c);
                    let is_csi = self.state == State::Csi;
                    emit(if is_csi { Token::Csi(&self.sequence) } else { Token::Escape(&self.sequence) });
                }
                self.begin(State::Ground);
            }
            (State::Escape | State::Csi, _) => {
                self.begin(State::Ground);
                emit(Token::Text(c));
            }
        }
    }

    fn end_osc(&mut self, terminator: &'static str, emit: &mut impl FnMut(Token)) {
        emit(Token::Osc { body: &self.sequence, terminator });
        self.begin(State::Ground);
    }

    fn begin(&mut self, state: State) {
        self.state = state;
        self.sequence.clear();
    }
}
