//! What cannot be scanned is taken out of JSON, and the rest goes on.

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::scan::json_strings::{JsonStrings, MAX_STRING};
use crate::testing::seeded;

const NOTE: &str = "[withheld by egressd: ";

fn redact_bytes(body: &[u8], sizes: &[usize]) -> Passage {
    pass_through(Screen::redacting(Lexicon::default()), body, sizes, true)
}

/// Returns the JSON that goes on, and the kinds that were found.
#[track_caller]
fn redact(body: &Value, sizes: &[usize]) -> (Value, Vec<&'static str>) {
    let body = body.to_string();
    let Passage { sent, found, fault } = redact_bytes(body.as_bytes(), sizes);
    assert_eq!((fault, sent.len()), (None, body.len()));
    assert_eq!(kinds(&sent), [""; 0]);
    (serde_json::from_slice(&sent).unwrap(), found.iter().map(|found| found.label.kind).collect())
}

fn encrypted_zip() -> Vec<u8> {
    zip(1, 8, &noise(3000))
}

fn wrapped(text: &str, width: usize, line_end: &str) -> String {
    let lines: Vec<_> = text.as_bytes().chunks(width).map(String::from_utf8_lossy).collect();
    lines.join(line_end)
}

fn percent_encoded(text: &str, depth: usize) -> String {
    (0..depth).fold(text.into(), |text: String, _| text.replace('%', "%25").replace('_', "%5F"))
}

/// Each of these can be neither scanned nor overwritten in place.
fn unscannable(kind: usize) -> String {
    let base64 = BASE64_STANDARD.encode(encrypted_zip());
    match kind {
        0 => base64,
        1 => wrapped(&base64, 76, "\r\n"),
        2 => wrapped(&base64, 64, "\n    "),
        3 => hex::encode(encrypted_zip()),
        4 => (0..12).fold(TOKEN.into(), |inner: String, _| BASE64_STANDARD.encode(inner)),
        5 => percent_encoded(TOKEN, 40),
        6 => format!("b'{}'", [encrypted_zip(), vec![0]].concat().escape_ascii()),
        7 => String::from_utf8_lossy(&[encrypted_zip(), vec![0]].concat()).into(),
        _ => compress(Coding::Gzip, TOKEN.as_bytes()).iter().map(|byte| format!("\\x{byte:02x}")).collect(),
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn only_the_unscannable_stretch_is_withheld_however_the_body_is_cut(
        chosen in vec(0..9_usize, 1..4),
        sizes in vec(1..900_usize, 0..4),
    ) {
        let message = |text: &str, token: &str| {
            json!({"id": "toolu_01A2b3C4d5E6f7G8h9J0k1L2", "text": format!("It \"says\":\n{text} and {token}, é")})
        };
        let body: Value = chosen.iter().map(|kind| message(&unscannable(*kind), TOKEN)).collect();
        let (sent, found) = redact(&body, &sizes);
        prop_assert!(found.contains(&"github_token"));
        for arrived in sent.as_array().unwrap() {
            let text = arrived["text"].as_str().unwrap();
            let note = &text[text.find(NOTE).unwrap()..=text.find(']').unwrap()];
            prop_assert_eq!(arrived, &message(note, &"*".repeat(TOKEN.len())));
        }
    }

    #[test]
    fn json_with_nothing_to_find_goes_on_byte_for_byte(
        texts in vec("[ -~\n\u{8}é]{0,60}", 0..8),
        sizes in vec(1..90_usize, 0..4),
    ) {
        let body = format!("{:#}\n", json!({"texts": texts, "more": [1.5e30, null, true, false]}));
        let Passage { sent, found, fault } = redact_bytes(body.as_bytes(), &sizes);
        prop_assert!(found.is_empty() && fault.is_none() && sent == body.as_bytes());
    }
}

#[test]
fn base64_in_short_lines_is_withheld_with_its_whole_string() {
    let text = format!("see {}", wrapped(&BASE64_STANDARD.encode(encrypted_zip()), 8, "\n"));
    let (sent, found) = redact(&json!([text, "kept"]), &[]);
    assert_eq!(sent, json!([format!("{NOTE}{}]", Unscannable::Sealed), "kept"]));
    assert_eq!(found, ["unscannable"]);
}

#[test]
fn a_string_of_base64_stays_base64() {
    let tar = BASE64_STANDARD.encode([&b"a.zip\0"[..], &encrypted_zip()].concat());
    let (sent, _) = redact(&json!([format!("data:application/x-tar;base64,{tar}")]), &[]);
    let encoded = sent[0].as_str().unwrap().strip_prefix("data:application/x-tar;base64,").unwrap();
    assert!(BASE64_STANDARD.decode(encoded).unwrap().starts_with(NOTE.as_bytes()));
}

#[test]
fn an_image_or_a_pdf_with_a_finding_becomes_a_valid_file_of_its_type() {
    let files: [&[u8]; 5] = [
        include_bytes!("../attachments/withheld.pdf"),
        include_bytes!("../attachments/withheld.png"),
        include_bytes!("../attachments/withheld.jpg"),
        include_bytes!("../attachments/withheld.gif"),
        include_bytes!("../attachments/withheld.webp"),
    ];
    for file in files {
        for inside in [encrypted_zip(), compress(Coding::Deflate, TOKEN.as_bytes()), TOKEN.into()] {
            let attached =
                |file: &[u8]| json!({"url": format!("data:a/b;base64,{}", BASE64_STANDARD.encode(file))});
            let original = [&file[..16], &noise(50_000), b" ", &inside, b" ", &noise(100)].concat();
            let (sent, found) = redact(&attached(&original), &[9000]);
            assert!(sent == attached(file) && found.len() == 1, "{found:?}");
        }
    }
}

#[test]
fn an_office_document_or_a_zip_with_a_finding_becomes_a_valid_file_of_its_type() {
    let files: [(&str, &[u8]); 4] = [
        ("xl/workbook.xml word/document.xml", include_bytes!("../attachments/withheld.docx")),
        ("word/document.xml xl/workbook.xml", include_bytes!("../attachments/withheld.xlsx")),
        ("ppt/presentation.xml", include_bytes!("../attachments/withheld.pptx")),
        ("a.txt", include_bytes!("../attachments/withheld.zip")),
    ];
    let deflated = zip(0, 8, &compress(Coding::BareDeflate, TOKEN.as_bytes()));
    for (names, file) in files {
        for entry in [&deflated, &zip(0, 0, TOKEN.as_bytes()), &encrypted_zip()] {
            let original =
                BASE64_STANDARD.encode([entry, &b" "[..], &noise(3000), names.as_bytes(), &[0; 22]].concat());
            for encoded in [wrapped(&original, 76, "\n"), original] {
                let (sent, _) = redact(&json!([encoded]), &[900]);
                assert!(sent == json!([BASE64_STANDARD.encode(file)]), "{names}");
            }
        }
    }
}

/// Returns the ways in which tools print bytes: as a literal, in octal, in Latin-1, and each of those inside JSON.
fn quotations(bytes: &[u8]) -> Vec<String> {
    let octal = |byte: &u8| match byte {
        b' '..=b'[' | b']'..=b'~' => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let plain = [
        format!("b'{}'", bytes.escape_ascii()),
        bytes.iter().map(octal).collect(),
        bytes.iter().copied().map(char::from).collect(),
    ];
    plain.into_iter().flat_map(|text: String| [json!({"output": text}).to_string(), text]).collect()
}

/// The text is long enough for each archive to have spaces, quotes and backslashes among its bytes.
fn archives(last_word: &str) -> [Vec<u8>; 4] {
    let text = format!("{} {last_word}\n", hex::encode(noise(1500)));
    let packed = |coding| compress(coding, text.as_bytes());
    [
        zip(0, 8, &packed(Coding::BareDeflate)),
        packed(Coding::Gzip),
        packed(Coding::Deflate),
        packed(Coding::Zstd),
    ]
}

#[test]
fn a_quoted_archive_with_a_secret_is_withheld() {
    for text in archives(TOKEN).iter().flat_map(|archive| quotations(archive)) {
        let (sent, found) = redact(&json!([text, "kept"]), &[700]);
        let arrived = sent[0].as_str().unwrap();
        assert!(
            arrived.contains(NOTE) && arrived.len() < 200 && sent[1] == "kept",
            "{text:.60} became {arrived:.300}"
        );
        assert_eq!(found, ["github_token"], "{text:.60}");
    }
}

#[test]
fn a_quoted_archive_with_no_secret_goes_on_whole() {
    for text in archives("harmless").iter().flat_map(|archive| quotations(archive)) {
        let body = json!([text]);
        assert!(redact(&body, &[700]) == (body.clone(), Vec::new()), "{text:.60}");
    }
}

#[test]
fn an_archive_that_is_cut_off_spoils_no_other_string() {
    let stored = [&b"x\x01\x01\xff\x7f\x00\x80 "[..], TOKEN.as_bytes(), b" and more"].concat();
    let id = "toolu_01A2b3C4d5E6f7G8h9J0k1L2";
    let (sent, found) = redact(&json!([BASE64_STANDARD.encode(stored), id]), &[]);
    assert!(found.contains(&"github_token") && sent[1] == id, "{sent}");
}

#[test]
fn an_archive_that_runs_on_into_a_secret_in_the_next_string_leaves_both_maskable() {
    let body = json!(["x%01%01%FF%7F%00%80cut", format!("%20{TOKEN}%20")]);
    let Passage { sent, found, fault } = redact_bytes(body.to_string().as_bytes(), &[]);
    assert!(fault.is_none() && found.iter().all(|found| found.cover == Cover::Plain));
    assert_eq!(
        serde_json::from_slice::<Value>(&sent).unwrap()[1],
        format!("%20{}%20", "*".repeat(TOKEN.len()))
    );
}

#[test]
fn many_bombs_share_one_allowance() {
    let bomb = BASE64_STANDARD.encode(compress(Coding::Zstd, &b".".repeat(40 << 20)));
    let body = json!([
        format!("one {bomb}"),
        format!("two {bomb}"),
        "harmless words in between",
        format!("six {bomb}")
    ]);
    let (sent, _) = redact(&body, &[100]);
    let withheld = |word| format!("{word} {NOTE}{}]", Unscannable::TooLarge);
    assert_eq!(sent, json!([withheld("one"), withheld("two"), "harmless words in between", withheld("six")]));
}

#[test]
fn what_is_not_in_a_string_of_json_is_still_a_fault() {
    let base64 = unscannable(0);
    for body in [format!("file={base64}"), format!("[INFO] \"{base64}\""), format!("[\"{base64}")] {
        assert_eq!(redact_bytes(body.as_bytes(), &[]).fault, Some(Unscannable::Sealed), "{body:.20}");
    }
}

#[test]
fn a_string_is_held_up_to_its_limit() {
    let is_held = |size| JsonStrings::default().read(format!("[\"{}", "a".repeat(size - 1)).as_bytes());
    assert_eq!([MAX_STRING, MAX_STRING + 1].map(is_held), [true, false]);
}

#[test]
fn each_line_of_a_stream_of_json_goes_on_at_once() {
    let mut screen = Screen::redacting(Lexicon::default());
    for line in ["{\"id\": 1}\n", "{\"text\": \"two\"}\r\n"] {
        screen.push(line.as_bytes(), Pace::Pause);
        assert_eq!(screen.take(), line);
    }
}

#[test]
fn a_url_is_read_through_32_levels_of_percent_encoding() {
    assert_eq!(kinds(percent_encoded("https://a.test/?next=a_long_but_harmless_value", 32)), [""; 0]);
    assert_eq!(kinds(percent_encoded(TOKEN, 32)), ["github_token"]);
    let too_deep = Lexicon::default().scan(percent_encoded(TOKEN, 37).as_bytes());
    assert_eq!(too_deep.fault, Some(Unscannable::TooDeep));
}

#[test]
fn the_head_of_a_jar_is_read_with_its_backspaces() {
    for flags in [b"\n\0\0\x08\0\0", b"\x14\0\x08\x08\x08\0"] {
        let head = [b"PK\x03\x04", &flags[..], b"\xe4\xabCR", &[0; 12], b"\t\0\0\0META-INF/PK"].concat();
        assert_eq!(kinds(json!([String::from_utf8_lossy(&head)]).to_string()), [""; 0]);
    }
}

#[test]
fn blank_pages_are_scanned_to_their_end() {
    let pages = compress(Coding::Deflate, &[vec![0xff; 40 << 20], TOKEN.into()].concat());
    assert_eq!(kinds(BASE64_STANDARD.encode(pages)), ["github_token"]);
}
