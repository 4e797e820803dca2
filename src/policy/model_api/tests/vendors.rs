use super::*;

fn message(block: Value) -> Value {
    json!({"messages": [{"role": "user", "content": [block]}]})
}

fn input(part: Value) -> Value {
    json!({"input": [{"role": "user", "content": [part]}]})
}

fn parts(part: Value) -> Value {
    json!({"contents": [{"parts": [part]}]})
}

#[test]
fn each_url_that_the_provider_would_fetch_is_found() {
    let image = json!({"type": "image", "source": {"type": "url", "url": URL}});
    let document = json!({"type": "document", "source": {"type": "content", "content": [image]}});
    let input_image = json!({"type": "input_image", "image_url": URL});
    let chat_image = message(json!({"type": "image_url", "image_url": {"url": URL}}));
    let file = json!({"fileData": {"fileUri": URL}});
    for (api, request) in [
        (Anthropic, message(image.clone())),
        (Anthropic, message(json!({"type": "tool_result", "content": [document]}))),
        (Anthropic, json!({"requests": [{"custom_id": "1", "params": message(image.clone())}]})),
        (Anthropic, chat_image.clone()),
        (OpenAi, chat_image.clone()),
        (OpenAi, input(input_image.clone())),
        (OpenAi, input(json!({"type": "input_file", "file_url": URL}))),
        (OpenAi, input(json!({"type": "input_file", "file_data": URL}))),
        (OpenAi, input(json!({"type": "input_audio", "audio_url": URL}))),
        (OpenAi, json!({"input": [{"type": "function_call_output", "output": [input_image]}]})),
        (OpenAi, json!({"input": [{"type": "computer_call_output", "output": {"image_url": URL}}]})),
        (OpenAi, json!({"prompt": {"variables": {"metadata": input_image}}})),
        (Gemini, chat_image),
        (Gemini, parts(file.clone())),
        (Gemini, parts(json!({"file_data": {"file_uri": URL}}))),
        (Gemini, json!({"contents": {"parts": file}})),
        (Gemini, json!({"generateContentRequest": {"systemInstruction": {"parts": [file]}}})),
        (Gemini, parts(json!({"functionResponse": {"parts": [file]}}))),
        (Gemini, json!({"input": [{"type": "function_result", "result": [{"type": "image", "uri": URL}]}]})),
    ] {
        assert_eq!(demands(api, &request), ["GET b.test/x"], "{api}: {request}");
    }
}

#[test]
fn remote_servers_and_webhooks_are_written_to() {
    let server = json!({"type": "mcp", "server_label": "x", "server_url": URL});
    for (api, request) in [
        (
            Anthropic,
            json!({"mcp_servers": [{"type": "url", "url": URL}], "tools": [{"type": "mcp_toolset"}]}),
        ),
        (OpenAi, json!({"tools": [server]})),
        (OpenAi, json!({"input": [{"type": "additional_tools", "tools": [server]}]})),
        (Gemini, json!({"tools": [{"mcpServers": [{"streamableHttpTransport": {"url": URL}}]}]})),
        (Gemini, json!({"tools": [{"type": "mcp_server", "url": URL}]})),
        (Gemini, json!({"webhook_config": {"uris": [URL]}})),
    ] {
        assert_eq!(demands(api, &request), ["POST b.test/x"], "{api}: {request}");
    }
}

#[test]
fn each_tool_that_runs_at_the_provider_is_found() {
    let tool = |kind: &str| json!({"tools": [{"type": kind}]});
    let added = json!({"type": "tool_definition", "definition": {"type": "web_fetch_20260318"}});
    let update =
        json!({"type": "configuration_update", "tools": {"add": [{"definition": {"type": "web_search"}}]}});
    for (api, request, name) in [
        (Anthropic, tool("web_search_20250305"), "web_search"),
        (Anthropic, tool("code_execution_20260521"), "code_execution"),
        (Anthropic, tool("teleport_20300101"), "teleport"),
        (Anthropic, json!({"container": "c"}), "code_execution"),
        (Anthropic, message(json!({"type": "tool_addition", "tool": added})), "web_fetch"),
        (OpenAi, tool("web_search_2025_08_26"), "web_search"),
        (OpenAi, tool("Web_Search"), "(no valid name)"),
        (OpenAi, tool("code_interpreter"), "code_execution"),
        (OpenAi, tool("tool_search"), "tool_search"),
        (
            OpenAi,
            json!({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
            "code_execution",
        ),
        (OpenAi, json!({"tools": [{"type": "namespace", "tools": [{"type": "web_search"}]}]}), "web_search"),
        (OpenAi, json!({"tools": [{"type": "mcp", "connector_id": "connector_gmail"}]}), "mcp_connector"),
        (OpenAi, json!({"input": [update]}), "web_search"),
        (OpenAi, json!({"model": "gpt-4o-search-preview"}), "web_search_preview"),
        (OpenAi, json!({"web_search_options": {}}), "web_search_preview"),
        (OpenAi, json!({"prompt": {"id": "pmpt_1"}}), "stored_prompt"),
        (OpenAi, json!({"input_file_id": "file-1"}), "batch_file"),
        (Gemini, json!({"tools": [{"googleSearch": {}}]}), "web_search"),
        (Gemini, json!({"tools": {"functionDeclarations": [], "url_context": {}}}), "web_fetch"),
        (Gemini, json!({"tools": [{"type": "function", "codeExecution": {}}]}), "code_execution"),
        (Gemini, json!({"setup": {"tools": [{"googleMaps": {}}]}}), "google_maps"),
        (Gemini, tool("url_context"), "web_fetch"),
        (Gemini, json!({"agent": "deep-research"}), "agent"),
        (Gemini, json!({"extra_body": {"google": {"cached_content": "c"}}}), "cached_content"),
    ] {
        assert_eq!(demands(api, &request), [name], "{api}: {request}");
    }
}

#[test]
fn what_the_provider_only_reads_asks_for_nothing() {
    let bait = json!({"type": ["x"], "url": URL, "tools": [{"type": "web_search"}], "image_url": URL});
    let chat_tools = json!({"tools": [{"type": "function", "function": {"name": "f", "parameters": bait}}]});
    let found = json!([{"type": "web_search_result", "url": URL}]);
    let codex_tools = json!([
        {"type": "custom", "format": {"type": "grammar", "definition": URL}},
        {"type": "namespace", "tools": [{"type": "function", "parameters": bait}]},
        {"type": "tool_search", "execution": "client", "parameters": bait},
        {"type": "local_shell"},
    ]);
    for (api, request) in [
        (Anthropic, message(json!({"type": "text", "text": URL, "citations": [{"url": URL}]}))),
        (Anthropic, message(json!({"type": "tool_use", "input": bait}))),
        (Anthropic, message(json!({"type": "web_search_tool_result", "content": found}))),
        (
            Anthropic,
            json!({"tools": [{"name": "web_search", "input_schema": bait}, {"type": "bash_20250124"}]}),
        ),
        (Anthropic, json!({"output_config": {"format": {"schema": bait}}, "container": null})),
        (Anthropic, chat_tools.clone()),
        (OpenAi, chat_tools.clone()),
        (OpenAi, json!({"tools": codex_tools, "model": "o3-deep-research"})),
        (OpenAi, input(json!({"type": "input_image", "image_url": "data:image/png;base64,AAAA"}))),
        (OpenAi, json!({"input": [{"type": "tool_search_call", "arguments": bait}]})),
        (
            OpenAi,
            json!({"input": [{"type": "web_search_call", "action": {"type": "open_page", "url": URL}}]}),
        ),
        (Gemini, chat_tools),
        (Gemini, json!({"tools": [{"functionDeclarations": [{"parametersJsonSchema": bait}]}]})),
        (Gemini, parts(json!({"functionCall": {"args": bait}, "functionResponse": {"response": bait}}))),
        (
            Gemini,
            parts(
                json!({"fileData": {"fileUri": "https://generativelanguage.googleapis.com/v1beta/files/a1"}}),
            ),
        ),
        (Gemini, json!({"input": [{"type": "function_result", "result": bait}]})),
    ] {
        assert_eq!(demands(api, &request), [""; 0], "{api}: {request}");
    }
}

#[test]
fn the_providers_own_output_in_history_asks_for_nothing() {
    let item = |item: Value| json!({"input": [item]});
    let results = json!([
        {"type": "text_result", "url": URL},
        {"type": "image_result", "image_url": URL, "thumbnail_url": URL, "source_website_url": URL},
    ]);
    let search = json!({"type": "search", "sources": [{"type": "url", "url": URL}]});
    let cited = json!([{"type": "url_citation", "url": URL, "image_url": URL, "document_uri": URL}]);
    let places = json!([{"places": [{"url": URL, "review_snippets": [{"url": URL}]}]}]);
    let video = "https://generativelanguage.googleapis.com/v1beta/files/a1:download?alt=media";
    let fetched = json!({"type": "web_fetch_result", "url": URL});
    for (api, request) in [
        (OpenAi, item(json!({"type": "web_search_call", "action": search, "results": results}))),
        (OpenAi, item(json!({"type": "code_interpreter_call", "outputs": [{"type": "image", "url": URL}]}))),
        (OpenAi, input(json!({"type": "output_text", "annotations": cited}))),
        (Anthropic, message(json!({"type": "web_fetch_tool_result", "content": fetched}))),
        (Anthropic, message(json!({"type": "server_tool_use", "input": {"url": URL}}))),
        (Gemini, item(json!({"type": "url_context_call", "arguments": {"urls": [URL]}}))),
        (Gemini, item(json!({"type": "url_context_result", "result": [{"url": URL}]}))),
        (Gemini, item(json!({"type": "google_maps_result", "result": places}))),
        (Gemini, item(json!({"type": "model_output", "content": [{"type": "text", "annotations": cited}]}))),
        (Gemini, item(json!({"type": "model_output", "content": [{"type": "video", "uri": video}]}))),
    ] {
        assert_eq!(demands(api, &request), [""; 0], "{api}: {request}");
    }
}

#[test]
fn only_the_image_of_a_screenshot_is_fetched() {
    let screenshot = json!({"type": "computer_screenshot", "image_url": URL, "current_url": "about:blank"});
    let output = json!({"type": "computer_call_output", "output": screenshot, "current_url": "about:blank"});
    assert_eq!(demands(OpenAi, &json!({"input": [output]})), ["GET b.test/x"]);
}

#[test]
fn only_the_uri_of_media_in_a_gemini_result_is_fetched() {
    let of_result =
        |result| demands(Gemini, &json!({"input": [{"type": "function_result", "result": result}]}));
    assert_eq!(of_result(json!({"type": "document", "title": "x", "url": URL})), [""; 0]);
    assert_eq!(of_result(json!([{"type": "image", "url": "/tmp/a.png", "agent": "x"}])), [""; 0]);
    assert_eq!(of_result(json!({"type": "document", "uri": URL, "url": "/a"})), ["GET b.test/x"]);
}

#[test]
fn a_gemini_response_format_is_a_schema_unless_it_is_for_media() {
    let of_format = |format| demands(Gemini, &json!({"response_format": format}));
    for schema in [
        json!({"type": "array", "items": {"type": ["string", "null"]}}),
        json!({"type": ["object", "null"], "const": {"url": "x"}}),
        json!([{"anyOf": [{"type": ["string", "null"]}]}]),
    ] {
        assert_eq!(of_format(schema), [""; 0]);
    }
    for media in [
        json!({"type": "video", "gcs_uri": "gs://b/x"}),
        json!({"type": "object", "gcs_uri": "gs://b/x"}),
        json!([{"video": {"gcsUri": "gs://b/x"}}]),
    ] {
        assert_eq!(of_format(media), ["PUT storage.googleapis.com/b/x"]);
    }
}
