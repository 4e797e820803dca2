use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

use super::{Json, Unreadable, folded, is_hidden};

fn any_json() -> impl Strategy<Value = Json> {
    let text = "[a1\\-\"\\\\\n\u{0}\u{202e}\u{e0041}é😀]{0,8}";
    let leaf = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::Bool),
        "-?(0|[1-9][0-9]{0,30})(\\.[0-9]{1,25})?([eE][+-]?[0-9]{1,2})?"
            .prop_map(|digits| Json::Number(digits.into())),
        text.prop_map(Json::Text),
    ];
    leaf.prop_recursive(4, 32, 5, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Json::List),
            btree_map(text, inner, 0..5).prop_map(|fields| Json::Object(fields.into_iter().rev().collect())),
        ]
    })
}

proptest! {
    #![proptest_config(crate::testing::seeded(500))]

    #[test]
    fn what_is_written_is_read_back_with_its_order_and_its_digits(value in any_json()) {
        let text = value.to_string();
        prop_assert!(!text.contains(is_hidden));
        prop_assert_eq!(Json::read(text.as_bytes()), Ok(value));
    }

    #[test]
    fn what_is_read_means_what_it_does_to_another_parser(text in r#"[\[\]{}:,"\\u0-9a-e. -]{0,12}"#) {
        if let Ok(value) = Json::read(text.as_bytes()) {
            let [ours, theirs] = [value.to_string(), text].map(|text| text.parse::<serde_json::Value>().unwrap());
            prop_assert_eq!(ours, theirs);
        }
    }
}

#[test]
fn a_second_reading_is_refused() {
    assert_eq!(Json::read(br#"[{"name":1,"n\u0061me":2}]"#), Err(Unreadable::DuplicateKey));
    assert_eq!(Json::read(b"{} {}"), Err(Unreadable::Syntax));
    assert_eq!(Json::read(br#""\ud83d""#), Err(Unreadable::Syntax));
    let nested = |depth| Json::read(("[".repeat(depth) + &"]".repeat(depth)).as_bytes()).err();
    assert_eq!([64, 65].map(nested), [None, Some(Unreadable::TooDeep)]);
    assert_eq!(["ARGUMENTſ", "argu_ments", "arguments\0x"].map(folded), ["arguments"; 3]);
}

#[test]
fn half_a_character_is_mended_and_a_whole_one_is_kept() {
    let mended = Json::read_mended(b"\"\\ud83d\\ude00 \\\\ud83d \\ud83d \xff\"");
    assert_eq!(mended, Ok("😀 \\ud83d \u{fffd} \u{fffd}".into()));
}
