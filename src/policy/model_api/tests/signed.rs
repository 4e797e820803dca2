use proptest::prelude::*;

use super::*;

fn provider(host: &str) -> Host {
    host.parse().unwrap()
}

/// The strings of a request to `host` that are known, once `a.test` has sent the response in pieces of this size.
fn known(response: &str, size: usize, host: &str, request: &Value) -> Vec<String> {
    let mut splitter = EventSplitter::default();
    let mut events: Vec<_> =
        response.as_bytes().chunks(size).flat_map(|piece| splitter.push(piece, false)).collect();
    events.extend(splitter.push(&[], true));
    let mut stream = SignedStream::new(provider("a.test"));
    let digests: Vec<_> = events.iter().flat_map(|event| stream.read(event)).collect();

    let request = request.to_string();
    let strings = signed_strings(&provider(host), request.as_bytes()).into_iter();
    strings
        .filter(|string| digests.contains(&string.digest))
        .map(|string| request[string.span].into())
        .collect()
}

#[test]
fn each_vendors_signed_blocks_are_known_again() {
    for block in [
        json!({"type": "thinking", "thinking": "", "signature": "opaque bytes"}),
        json!({"type": "redacted_thinking", "data": "opaque bytes"}),
        json!({"type": "reasoning", "encrypted_content": "opaque bytes"}),
        json!({"type": "web_search_result_location", "encrypted_index": "opaque bytes"}),
        json!({"text": "", "thoughtSignature": "opaque bytes"}),
    ] {
        let response = json!({"output": [block]}).to_string();
        assert_eq!(known(&response, 7, "a.test", &json!({"input": [block]})), ["opaque bytes"], "{block}");
    }
}

#[test]
fn a_string_is_known_only_whole_in_its_own_field_and_at_its_own_host() {
    let block = json!({"signature": "opaque bytes"});
    let response = json!([block, {"type": "text", "text": "plain words"}]).to_string();
    for (host, request) in [
        ("b.test", block.clone()),
        ("a.test", json!({"signature": "opaque bytes and more"})),
        ("a.test", json!({"signature": "made up", "text": "opaque bytes"})),
        ("a.test", json!({"signature": "made up", "text": "plain words"})),
    ] {
        assert_eq!(known(&response, 7, host, &request), [""; 0], "{request}");
    }
}

#[test]
fn a_thought_signature_is_known_in_either_base64_alphabet() {
    let request = json!({"thought_signature": "ab-cd_efgh"});
    assert_eq!(known(r#"{"thoughtSignature": "ab+cd/efgh=="}"#, 99, "a.test", &request), ["ab-cd_efgh"]);
}

proptest! {
    #![proptest_config(testing::seeded(100))]

    #[test]
    fn a_streamed_block_is_known_however_it_was_cut(ending in "\n|\r|\r\n", size in 1_usize..300, cut in 0_usize..12) {
        let (first, second) = "long thought".split_at(cut);
        let events = [
            json!({"index": 0, "content_block": {"type": "thinking", "thinking": "", "signature": ""}}),
            json!({"index": 0, "delta": {"type": "thinking_delta", "thinking": first}}),
            json!({"index": 0, "delta": {"type": "thinking_delta", "thinking": second}}),
            json!({"index": 0, "delta": {"type": "signature_delta", "signature": "opaque bytes"}}),
            json!({"index": 0}),
        ];
        let response = events.map(|event| format!("event: x{ending}data: {event}{ending}{ending}")).concat();
        let request = json!({"signature": "opaque bytes", "thinking": "long thought"});
        prop_assert_eq!(known(&response, size, "a.test", &request), ["opaque bytes", "long thought"]);
    }
}
