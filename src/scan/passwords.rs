//! Tells a password from what only stands in its place: a variable, a slot in a template, or the login of an example.

use std::net::Ipv6Addr;
use std::sync::LazyLock;

use percent_encoding::percent_decode;

/// Examples make their passwords of these words, as in `mysecretpassword` or `your_db_pass`.
const EXAMPLE_WORDS: &str = "a admin app bar baz change changed cockroach clickhouse database db default demo dev \
    development docker dummy example fake foo goes guest here hidden insert it local localhost maria mariadb masked me mongo \
    mongodb mq mssql my mysql name neo4j new not oracle other p pass passw0rd passwd password pg placeholder please postgis \
    postgres postgresql psql pw pwd rabbit rabbitmq real redacted redis replace root sample secret secure some sql strong \
    super test testing the this tiger top user username very wordpress wrong your";
/// The password of a server on a reader's own machine often ends with one of these words.
const EXAMPLE_ENDINGS: [&str; 6] = ["pass", "password", "secret", "qwerty", "abc", "masterkey"];
/// Such a password may also end with the beginning of one of these numbers.
const EXAMPLE_NUMBERS: [&str; 3] = ["1234567890", "0000000000", "1111111111"];
/// A name that has one of these as a part is the name of a password.
const NAMING_WORDS: &str =
    "auth cred credential credentials creds key pass passphrase passwd password pw pwd secret token";
/// A shorter word is often the end of random text.
const LEAST_TELLING_WORD: usize = 4;
const MAX_EXAMPLE: usize = 48;

/// The parts of a database's URL, as they are written in it.
pub struct Login<'a> {
    pub user: &'a [u8],
    pub password: &'a [u8],
    /// The host, and whatever follows it.
    pub address: &'a [u8],
}

impl Login<'_> {
    pub fn has_real_password(&self) -> bool {
        let written = String::from_utf8_lossy(self.password);
        let decoded = percent_decode(self.password).decode_utf8_lossy();
        !(is_variable(&written) || is_in_brackets(&decoded) || self.is_example(&decoded.to_ascii_lowercase()))
    }

    /// Weak passwords are in real use too. So one with a number, or one that repeats the user's name, counts as an
    /// example only for a host that could not be reached from elsewhere.
    fn is_example(&self, password: &str) -> bool {
        if password.chars().all(|c| "*x.#-_?…".contains(c)) || is_made_of_example_words(password) {
            return true;
        }
        let address = String::from_utf8_lossy(self.address).to_ascii_lowercase();
        let user = String::from_utf8_lossy(self.user).to_ascii_lowercase();
        let database = address.split(['/', '?']).nth(1).unwrap_or_default();
        let stem = password.trim_end_matches('!');
        let (stem, number) = stem.split_at(stem.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let rest = [&*user, database]
            .into_iter()
            .find_map(|name| stem.strip_prefix(name).filter(|_| !name.is_empty()));
        let has_plain_number =
            number.len() < 2 || EXAMPLE_NUMBERS.iter().any(|digits| digits.starts_with(number));
        let is_well_known = EXAMPLE_ENDINGS.iter().any(|word| stem.ends_with(word))
            && !stem.contains(|c: char| c.is_ascii_digit());
        let is_plain =
            is_well_known || is_made_of_example_words(stem) || rest.is_some_and(is_made_of_example_words);
        is_local(&address) && (password == user || (is_plain && has_plain_number))
    }
}

/// Whether the host is this machine, a service of a compose file, or a name that is kept for examples.
fn is_local(address: &str) -> bool {
    let authority = address.split(['/', '?']).next().unwrap_or_default();
    let bracketed = authority.split(['[', ']', '%']).nth(1);
    if let Some(ip) = bracketed.and_then(|text| text.parse::<Ipv6Addr>().ok()) {
        return ip.to_canonical().is_loopback() || ip.is_unspecified();
    }
    let host = address.split([':', '/', '?', ',', ';', ')']).next().unwrap_or_default();
    let is_reserved = [".localhost", ".example", ".example.com", ".example.org", ".example.net"]
        .iter()
        .any(|suffix| format!(".{host}").ends_with(suffix));
    !host.contains('.') || is_reserved || ["127.0.0.1", "0.0.0.0", "host.docker.internal"].contains(&host)
}

fn is_made_of_example_words(text: &str) -> bool {
    static BY_FIRST_BYTE: LazyLock<Vec<Vec<&str>>> = LazyLock::new(|| {
        let mut table = vec![Vec::new(); 256];
        for word in EXAMPLE_WORDS.split(' ').chain(["-", "_", "."]) {
            table[usize::from(word.as_bytes()[0])].push(word);
        }
        table
    });
    if text.len() > MAX_EXAMPLE {
        return false;
    }
    // For each length, whether the text up to there is made of such words.
    let mut is_made = [false; MAX_EXAMPLE + 1];
    is_made[0] = true;
    for start in 0..text.len() {
        if !is_made[start] {
            continue;
        }
        let rest = &text.as_bytes()[start..];
        for word in &BY_FIRST_BYTE[usize::from(rest[0])] {
            if rest.starts_with(word.as_bytes()) {
                is_made[start + word.len()] = true;
            }
        }
    }
    is_made[text.len()]
}

/// `text` is the password as it is written. People percent-encode a real password's `$` or `*`, and not a variable's.
fn is_variable(text: &str) -> bool {
    // Batch files, Symfony, Maven, Autoconf, and strings that are joined in a program.
    let marks = ["%", "%%", "!", "@", "@@", "__", "#", "$", "+", "*"];
    is_format_verb(text)
        || text.strip_suffix('[').is_some_and(|table| is_name(table.trim_start_matches(['$', '#', '+'])))
        || text.starts_with("[[")
        || (text.contains('_') && text.chars().all(|c| c.is_ascii_uppercase() || "_()".contains(c)))
        || (text.contains('_') && !text.contains(char::is_lowercase) && names_a_password(text))
        || is_in_brackets(text)
        || marks.iter().any(|mark| enclosed(text, mark, mark).is_some_and(is_telling_name))
        || ["$", "$$"].iter().any(|sigil| text.strip_prefix(sigil).is_some_and(is_name))
        || text.strip_prefix([':', '@', '%']).is_some_and(|name| is_name(name) && names_a_password(name))
}

fn is_in_brackets(text: &str) -> bool {
    let brackets =
        [("[", "]"), ("<", ">"), ("{", "}"), ("${", "}"), ("#{", "}"), ("$(", ")"), ("$[", "]"), ("(", ")")];
    brackets.iter().any(|(open, close)| enclosed(text, open, close).is_some_and(is_name_or_phrase))
}

fn enclosed<'a>(text: &'a str, open: &str, close: &str) -> Option<&'a str> {
    text.strip_prefix(open)?.strip_suffix(close)
}

/// People also put marks around the words of a real password, so a name between marks must say what it stands for.
fn is_telling_name(text: &str) -> bool {
    let is_constant = text.contains('_') && !text.contains(char::is_lowercase);
    is_name(text)
        && (names_a_password(text) || is_constant || is_made_of_example_words(&text.to_ascii_lowercase()))
}

/// Matches the verbs of `printf` and its relatives: `%s`, `%v`, `%2$s`, `%[2]s`, `%(name)s`, `%@` and Qt's `%2`.
fn is_format_verb(text: &str) -> bool {
    let Some(verb) = text.strip_prefix('%') else { return false };
    let letter = verb.trim_start_matches(|c: char| c.is_ascii_digit() || "$[]+-#.*".contains(c));
    verb.starts_with('(') || (verb.len() <= 6 && letter.len() <= 1)
}

fn is_name_or_phrase(text: &str) -> bool {
    is_name(&text.trim_matches(['{', '}', ' ']).replace([' ', '-', '/'], "_"))
}

/// Whether it reads as a name in a program, such as `DB_PASS2`, `env:PGPASSWORD` or `env(DB_PASS)`. Digits amid
/// letters of both cases are the mark of a real password.
fn is_name(text: &str) -> bool {
    let has_digit = |text: &str| text.contains(|c: char| c.is_ascii_digit());
    let has_one_case = !text.contains(char::is_lowercase) || !text.contains(char::is_uppercase);
    let stem = text.trim_end_matches(|c: char| c.is_ascii_digit() || ")]".contains(c));
    let is_position = stem.is_empty() && text.len() <= 2;
    let begins_with_digit = text.starts_with(|c: char| c.is_ascii_digit());
    let is_telling = names_a_password(text) || text.contains('_');
    text.chars().all(|c| c.is_ascii_alphanumeric() || "_.:()[]".contains(c))
        && (!has_digit(text)
            || is_position
            || (is_telling && !begins_with_digit && (has_one_case || !has_digit(stem))))
}

/// Whether a part of the name, less its number, is a naming word. Words may be run together, as in `PGPASSWORD` or `dbpw`.
fn names_a_password(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.split(|c: char| !c.is_ascii_alphanumeric()).any(|part| {
        let part = part.trim_end_matches(|c: char| c.is_ascii_digit());
        let mut endings = NAMING_WORDS.split(' ').filter(|word| part.ends_with(word));
        endings.any(|word| part == word || word.len() >= LEAST_TELLING_WORD || is_made_of_example_words(part))
    })
}
