use http::HeaderMap;
use proptest::prelude::*;

use super::*;

fn fault(body: impl AsRef<[u8]>) -> Option<UnreadableRequest> {
    read_request(OpenAi, "/", body.as_ref()).err()
}

#[test]
fn what_is_not_one_strict_json_object_is_refused() {
    let utf16: Vec<_> = "{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for body in
        [&b"{}{}"[..], b"{a:1}", b"{\"a\":1,}", b"/**/{}", b"\xef\xbb\xbf{}", b"{\"a\":\"\xff\"}", &utf16]
    {
        assert_eq!(fault(body), Some(Unreadable::Syntax.into()), "{}", body.escape_ascii());
    }
    assert_eq!(fault("[{}]"), Some(UnreadableRequest::NotAnObject));
}

#[test]
fn a_key_that_is_there_twice_in_any_spelling_is_refused() {
    for other in ["tools", "t\\u006fols", "TOOLS", "tool\u{17f}", "tools\\u0000x", "to_ols"] {
        let body = format!(r#"{{"input": [{{"tools": [], "{other}": []}}]}}"#);
        assert_eq!(fault(body), Some(Unreadable::DuplicateKey.into()), "{other}");
    }
}

#[test]
fn a_url_that_parsers_could_read_in_two_ways_is_refused() {
    for url in [
        "b.test/x",
        "//b.test/",
        " https://b.test/",
        "ftp://b.test/",
        "https://a.test\\@b.test/",
        "https://a.test#@b.test/",
        "https://x@a.test@b.test/",
        "https://a.test\t.b.test/",
        "https://%62.test/",
        "https://0x7f.1/",
        "https://fa\u{df}.test/",
    ] {
        assert_eq!(fault(json!({"image_url": url}).to_string()), Some(UnreadableRequest::OddUrl), "{url}");
    }
}

#[test]
fn half_a_character_and_deep_data_are_no_fault() {
    let deep = "[".repeat(5000) + &"]".repeat(5000);
    assert_eq!(fault(format!(r#"{{"input": "cut \ud83d", "metadata": {deep}}}"#)), None);
    assert_eq!(fault(format!(r#"{{"input": {deep}}}"#)), Some(UnreadableRequest::TooDeep));
}

#[test]
fn too_many_urls_or_tools_are_refused() {
    let urls = |count| json!({"input": vec![json!({"image_url": URL}); count]}).to_string();
    assert_eq!([fault(urls(2000)), fault(urls(2001))], [None, Some(UnreadableRequest::TooManyUrls)]);
    let tools: Vec<_> = (0..65).map(|number| json!({"type": format!("t{number}")})).collect();
    assert_eq!(fault(json!({"tools": tools}).to_string()), Some(UnreadableRequest::TooManyTools));
}

#[test]
fn a_query_may_not_set_what_is_judged_in_the_body() {
    for query in ["tools.urlContext=", "a=1;contents.parts.file_data.file_uri=x", "%74ools[0]=x", "%24ct=x"] {
        assert!(check_query(query).is_err(), "{query}");
    }
    for query in ["beta=true", "alt=sse&key=k", "include[]=message.input_image.image_url", "domain=b.test"] {
        assert!(check_query(query).is_ok(), "{query}");
    }
}

#[test]
fn a_content_type_may_not_give_the_body_another_reading() {
    let is_taken = |kind: &str, body: &str| {
        let headers = HeaderMap::from_iter([(http::header::CONTENT_TYPE, kind.parse().unwrap())]);
        check_content_type(&headers, body.as_bytes()).is_ok()
    };
    assert!(is_taken("Application/JSON; charset=\"UTF-8\"", "{}"));
    assert!(is_taken("application/x-www-form-urlencoded", r#"{"input": "a=b"}"#));
    assert!(!is_taken("application/x-www-form-urlencoded", r#"{"input": "&tools.urlContext=&"}"#));
    for kind in
        ["application/json; charset=utf-7", "multipart/form-data; boundary=x", "application/x-protobuf"]
    {
        assert!(!is_taken(kind, "{}"), "{kind}");
    }
}

proptest! {
    #![proptest_config(testing::seeded(200))]

    #[test]
    fn a_url_is_found_at_any_depth_and_with_any_letters_escaped(
        path in proptest::collection::vec("content|output|parts|new_field", 0..10),
        escaped in any::<u64>(),
    ) {
        let mut request = json!({"image_url": URL});
        for key in path {
            request = json!({key: [request]});
        }
        let spell = |(index, c): (usize, char)| match c.is_alphabetic() && escaped >> (index % 64) & 1 == 1 {
            true => format!("\\u{:04x}", u32::from(c)),
            false => c.to_string(),
        };
        let body: String = request.to_string().char_indices().map(spell).collect();
        for api in [Anthropic, OpenAi, Gemini] {
            let urls = read_request(api, "/", body.as_bytes()).unwrap().urls;
            prop_assert_eq!(urls.iter().map(|url| &*url.text).collect::<Vec<_>>(), [URL]);
        }
    }
}
