use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

const CREATE: &str =
    "mutation Create($input: CreatePullRequestInput!) { createPullRequest(input: $input) { id } }";

fn queries() -> Terms {
    Terms { read_only: Some(Protocol::Graphql), ..Terms::default() }
}

fn pull_requests() -> Terms {
    Terms { pull_requests: vec!["acme/site".parse().unwrap()], ..Terms::default() }
}

fn judge(terms: &Terms, kind: &str, body: &str) -> Result<Intent, Objection> {
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, kind.parse().unwrap())]);
    terms.judge_body(terms.body_protocol().unwrap(), &headers, body.as_bytes())
}

fn ask(terms: &Terms, query: &str, variables: Value) -> Result<Intent, Objection> {
    judge(
        terms,
        "application/json; charset=UTF-8",
        &json!({"query": query, "variables": variables}).to_string(),
    )
}

proptest! {
    #![proptest_config(crate::testing::seeded(200))]

    #[test]
    fn a_document_passes_only_if_none_of_its_operations_writes(
        parts in vec((0..7_usize, "( |\n|\r\n|,|\t|# mutation \\{ a \\}\n){0,3}"), 1..5),
    ) {
        let definitions = [
            "{ viewer { login } }",
            "query mutation { mutation: search(query: \"} mutation { \\\" \") { ...F } }",
            "query Q($a: [Int!] = [1]) @cached { a(b: {c: $a}) }",
            "fragment F on Mutation { a } { b }",
            "mutation { query: deleteRef(input: {}) { id } }",
            "mutation query { ...F }",
            "subscription { a }",
        ];
        let document: String = parts.iter().map(|(index, gap)| format!("{gap}{}", definitions[*index])).collect();
        let writes = parts.iter().any(|(index, _)| *index >= 4);
        let wanted = if writes { Err(Write::Mutation.into()) } else { Ok(Intent::Read) };
        prop_assert_eq!(ask(&queries(), &document, json!({})), wanted);
    }

    #[test]
    fn no_text_makes_the_reader_panic(text in "(query|mutation|createPullRequest|input|[{}():$\"\\\\#.@! é\n]|\\\\uD800){0,40}") {
        let intent = ask(&pull_requests(), &text, json!({}));
        prop_assert!(!matches!(intent, Ok(Intent::OpenPullRequest(_))));
    }
}

#[test]
fn a_request_that_could_be_read_in_another_way_is_refused() {
    let deep = json!({"query": "{a".repeat(10_000) + &"}".repeat(10_000)}).to_string();
    for body in [
        r#"{"query": "{a}", "query": "mutation{a}"}"#,
        r#"{"query": "{a}", "quer\u0079": "mutation{a}"}"#,
        r#"{"query": "{a}", "Query": "mutation{a}"}"#,
        r#"{"query": "{a}", "extensions": {"persistedQuery": {}}}"#,
        r#"[{"query": "{a}"}, {"query": "mutation{a}"}]"#,
        r#"{"query": "{a}"} {"query": "mutation{a}"}"#,
        r#"{"query": ["{a}"]}"#,
        r#"{"query": "{a} #\rmutation{a}"}"#,
        r#"{"query": "{a} #\u2028mutation{a}"}"#,
        r#"{"query": "{a(b: \"\"\"\\\"\"\")} mutation{a} #\"\"\")}"}"#,
        r#"{"query": "{a} } mutation{a}"}"#,
        r#"{"query": "type A {a: Int} {a}"}"#,
        r#"{"query": ""}"#,
        "",
        &deep,
    ] {
        assert!(
            matches!(judge(&queries(), "application/json", body), Err(Objection::Ambiguous(_))),
            "{body:.80}"
        );
    }
}

#[test]
fn only_a_type_that_reads_as_json_passes() {
    let form = "application/x-www-form-urlencoded";
    assert_eq!(judge(&queries(), form, r#"{"query": "{a}"}"#), Ok(Intent::Read));
    for kind in
        [form, "application/graphql", "multipart/form-data; boundary=a", "application/json; charset=utf-7"]
    {
        let body = r#"{"query": "{a}", "variables": {"a": "&query=mutation{a}&"}}"#;
        assert_eq!(judge(&queries(), kind, body), Err(Ambiguity::ContentType.into()), "{kind}");
    }
}

#[test]
fn a_body_has_at_most_a_mebibyte() {
    let judged = |size: usize| {
        let body = r#"{"query": "{a}"}"#;
        judge(&queries(), "application/json", &(body.to_owned() + &" ".repeat(size - body.len())))
    };
    assert_eq!([MAX_BODY, MAX_BODY + 1].map(judged), [Ok(Intent::Read), Err(Ambiguity::TooLarge.into())]);
}

#[test]
fn the_repository_of_a_pull_request_is_read_however_it_is_written() {
    let input =
        json!({"repositoryId": "R_1", "headRefName": "ACME:a", "headRepositoryId": null, "draft": true});
    for query in [
        CREATE,
        r#"mutation { pr: createPullRequest(input: {repositoryId: "R_1", headRefName: "a", body: "\n"}) { id } }"#,
        r#"mutation($id: ID! = "R_2") { createPullRequest(input: {repositoryId: $id, headRefName: "a"}) { pullRequest { id url } } }"#,
    ] {
        let intent = ask(&pull_requests(), query, json!({"input": input, "id": "R_1"}));
        let Ok(Intent::OpenPullRequest(new)) = intent else { panic!("{query}: {intent:?}") };
        assert!(new.repository_id == "R_1" && new.may_start_in(&"acme/site".parse().unwrap()), "{query}");
    }
}

#[test]
fn no_other_write_goes_with_a_pull_request() {
    let create = "createPullRequest(input: $input) { id }";
    for query in [
        format!("mutation {{ {create} deleteRef(input: $input) {{ id }} }}"),
        format!("mutation {{ a: {create} b: {create} }}"),
        format!("mutation {{ {create} ...F }} fragment F on Mutation {{ deleteRef {{ id }} }}"),
        format!("mutation {{ ... on Mutation {{ {create} }} }}"),
        format!("{CREATE} mutation Other {{ deleteRef {{ id }} }}"),
        format!("subscription {{ {create} }}"),
        "mutation { createPullRequest: deleteRef(input: $input) { id } }".into(),
        "mutation { createPullRequest(input: $input, input: $other) { id } }".into(),
        r#"mutation { createPullRequest(input: {repositoryId: "R_1", repositoryId: "R_2", headRefName: "a"}) { id } }"#.into(),
        r#"mutation { createPullRequest(input: {repositoryId: "R_1", headRefName: "a", merge: true}) { id } }"#.into(),
        r#"mutation($other: I = {repositoryId: "R_2"}) { createPullRequest(input: $other) { id } }"#.into(),
    ] {
        let variables = json!({"input": {"repositoryId": "R_1", "headRefName": "a"}});
        assert_eq!(ask(&pull_requests(), &query, variables), Err(Write::OtherMutation.into()), "{query}");
    }
}

#[test]
fn a_pull_request_cannot_start_in_a_fork() {
    let create = |input| ask(&pull_requests(), CREATE, json!({"input": input}));
    for input in [
        json!({"repositoryId": "R_1", "headRefName": "a", "headRepositoryId": "R_2"}),
        json!({"repositoryId": "R_1", "headRefName": "refs/pull/7/head"}),
    ] {
        assert_eq!(create(input), Err(Write::OtherRepository.into()));
    }
    for head in ["other:a", "acme:fork:a"] {
        let Ok(Intent::OpenPullRequest(new)) = create(json!({"repositoryId": "R_1", "headRefName": head}))
        else {
            panic!("{head}")
        };
        assert!(!new.may_start_in(&"acme/site".parse().unwrap()), "{head}");
    }
}

#[test]
fn pull_requests_alone_open_no_query_about_another_repository() {
    let own = r#"repository(owner: "Acme", name: $name)"#;
    let asked = |query: &str| ask(&pull_requests(), query, json!({"name": "site"}));
    let needed =
        format!("{{ viewer {{ login }} a: {own} {{ ...R }} }} fragment R on R {{ id owner {{ login }} }}");
    assert_eq!(asked(&needed), Ok(Intent::Read));
    for query in [
        r#"{ repository(owner: "acme", name: "other") { id } }"#.into(),
        r#"{ repository(owner: "acme", name: "site", name: "other") { id } }"#.into(),
        r#"{ node(id: "R_2") { id } }"#.into(),
        "{ viewer { pullRequests { nodes { body } } } }".into(),
        "{ ...Q } fragment Q on Query { viewer { login } }".into(),
        format!(r#"{{ {own} {{ owner {{ repository(name: "other") {{ id }} }} }} }}"#),
        format!("{{ {own} {{ owner {{ ... on User {{ pullRequests {{ nodes {{ body }} }} }} }} }} }}"),
        format!("{{ {own} {{ ...R }} }} fragment R on R {{ parent {{ object {{ id }} }} }}"),
    ] {
        assert_eq!(asked(&query), Err(Write::OtherQuery.into()), "{query}");
    }
}

#[test]
fn the_result_of_a_new_pull_request_leads_on_only_where_all_queries_pass() {
    let with_queries = Terms { read_only: Some(Protocol::Graphql), ..pull_requests() };
    let variables = json!({"input": {"repositoryId": "R_1", "headRefName": "a"}});
    for result in [
        "{ pullRequest { author { ... on User { repositories(first: 9) { nodes { name } } } } } }",
        "{ pullRequest { id } pullRequest { repository { id } } }",
        "{ pullRequest: other { id } }",
        "{ pullRequest { ... on PullRequest { author { login } } } }",
        "{ pullRequest { ...F } }",
        "{ ...F }",
    ] {
        let query = format!(
            "mutation {{ createPullRequest(input: $input) {result} }} fragment F on P {{ a {{ b }} }}"
        );
        assert_eq!(
            ask(&pull_requests(), &query, variables.clone()),
            Err(Write::OtherQuery.into()),
            "{query}"
        );
        assert!(
            matches!(ask(&with_queries, &query, variables.clone()), Ok(Intent::OpenPullRequest(_))),
            "{query}"
        );
    }
}

fn ask_about_site(selections: &str, fragments: &str) -> Result<Intent, Objection> {
    let query = format!(r#"{{ repository(owner: "acme", name: "site") {{ {selections} }} }} {fragments}"#);
    ask(&pull_requests(), &query, json!({}))
}

#[test]
fn a_parent_or_a_fork_tells_only_what_gh_needs() {
    let fragment = "fragment R on Repository { id name owner { login } defaultBranchRef { name } }";
    let needed = "...R parent { ...R } pullRequests { nodes { body headRepository { name } } }";
    assert_eq!(ask_about_site(needed, fragment), Ok(Intent::Read));
    for inner in [
        "pullRequests { nodes { body } }",
        "pullRequestTemplates { body }",
        "parent { name }",
        "name: tempCloneToken",
    ] {
        for selections in [
            format!("parent {{ {inner} }}"),
            format!("pullRequests {{ nodes {{ headRepository {{ ... on Repository {{ {inner} }} }} }} }}"),
            "...R parent { ...R }".into(),
        ] {
            let fragments = format!("fragment R on Repository {{ {inner} }} {fragment}");
            assert_eq!(
                ask_about_site(&selections, &fragments),
                Err(Write::OtherQuery.into()),
                "{selections}"
            );
        }
    }
}

#[test]
fn a_long_cycle_of_fragments_is_followed_to_its_end() {
    let chain: String = (0..4000).map(|n| format!("fragment F{n} on R{{...F{0}...F{0}}}", n + 1)).collect();
    let judged = ["...F0", "object { id }"]
        .map(|last| ask_about_site("...F0", &format!("{chain} fragment F4000 on R {{ {last} }}")));
    assert_eq!(judged, [Ok(Intent::Read), Err(Write::OtherQuery.into())]);
}

#[test]
fn git_lfs_may_download_and_not_upload() {
    let terms = Terms { read_only: Some(Protocol::GitLfs), ..Terms::default() };
    let batch =
        |keys: &str| judge(&terms, "application/vnd.git-lfs+json", &format!(r#"{{{keys}"objects": []}}"#));
    assert_eq!(batch(r#""operation": "download","#), Ok(Intent::Read));
    assert_eq!(batch(r#""operation": "upload","#), Err(Write::LfsUpload.into()));
    assert_eq!(batch(""), Err(Write::LfsUpload.into()));
    assert!(matches!(
        batch(r#""operation": "download", "Operation": "upload","#),
        Err(Objection::Ambiguous(_))
    ));
}
