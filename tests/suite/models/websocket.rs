//! The Responses API over a WebSocket, with OpenAI's SDK at one end and a real server at the other.

use serde_json::json;

use super::{OWN_KEYS, python};
use crate::lab::{Gateway, Lab, Server, TOKEN, Tools};

/// Prints each message, and answers it with an encrypted block.
const PROVIDER: &str = "
import json, ssl, websockets.sync.server
def talk(socket):
    for message in socket:
        print('got', message[-300:])
        item = {'type': 'reasoning', 'encrypted_content': 'gA/TOKEN/=='}
        socket.send(json.dumps({'type': 'response.output_item.done', 'item': item}))
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain('identity.pem')
with websockets.sync.server.serve(talk, 'ADDRESS', PORT, ssl=tls, max_size=None) as server:
    print('ready')
    server.serve_forever()";

const CONNECT: &str = "
import openai
client = openai.OpenAI(api_key='k', base_url='https://b.test:PORT/v1')
with client.responses.connect() as socket:";

fn start(lab: &Lab) -> (Server<'_>, Gateway<'_>) {
    lab.write("identity.pem", &lab.origin.identity);
    let code = lab.at(PROVIDER).replace("ADDRESS", Server::ADDRESS).replace("TOKEN", TOKEN);
    let provider = Server::start(lab, lab.program(&Tools::python().path("python")).args(["-uc", &code]));
    (provider, lab.serve(&lab.allow("b.test", &format!("api = 'openai'; on_secret = 'redact'; {OWN_KEYS}"))))
}

#[test]
fn a_refused_message_gets_an_error_event_and_the_provider_nothing() {
    let lab = Lab::new();
    let (provider, gateway) = start(&lab);
    let code = "
    socket.response.create(model='m', input='first')
    print(socket.recv().type)
    socket.response.create(model='m', input='second', tools=[{'type': 'web_search'}])
    event = socket.recv()
    print(event.type, event.error.code, '--provider-tool web_search' in event.error.message)";
    let printed = python(&lab, &gateway, &format!("{CONNECT}{code}"));
    assert_eq!(printed, ["response.output_item.done", "error provider_tool_not_allowed True"]);
    assert!(provider.log().contains("first") && !provider.log().contains("second"));
    lab.event(json!({"event": "done", "status": 101, "reason": "provider_tool_not_allowed"}));
}

#[test]
fn binary_and_fragmented_messages_are_read_whole() {
    let lab = Lab::new();
    let (provider, gateway) = start(&lab);
    let code = r#"
import json, websockets.sync.client
request = '{"text": "%s", "image_url": "https://c.test/"}' % ('word ' * 300_000)
for message in request.encode(), [request[:-20], request[-20:]], 'not JSON':
    with websockets.sync.client.connect('wss://b.test:PORT/') as socket:
        socket.ping().wait()
        socket.send(message)
        print(json.loads(socket.recv())['error']['code'], end=' ')
        try:
            socket.recv()
        except websockets.ConnectionClosedError as closed:
            print(closed.rcvd.code)"#;
    let printed = python(&lab, &gateway, code);
    assert_eq!(
        printed,
        ["provider_url_not_allowed 1008", "provider_url_not_allowed 1008", "ambiguous_request 1008"]
    );
    assert!(!provider.log().contains("got"));
}

#[test]
fn an_encrypted_block_goes_back_whole_beside_a_masked_secret() {
    let lab = Lab::new();
    let (provider, gateway) = start(&lab);
    let code = format!(
        "{CONNECT}
    socket.response.create(model='m', input='first')
    socket.response.create(model='m', input=[socket.recv().item.to_dict()], instructions='mine: {TOKEN}')
    socket.recv()"
    );
    python(&lab, &gateway, &code);
    let log = provider.log();
    assert!(log.contains(&format!("gA/{TOKEN}/==")) && log.contains("mine: ****"), "{log}");
}

#[test]
fn a_websocket_that_was_open_before_its_entry_had_api_is_closed() {
    let lab = Lab::new();
    let (_provider, gateway) = start(&lab);
    gateway.reload(&lab.allow("b.test", ""));
    let mut socket = gateway.tls("b.test");
    let upgrade = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13";
    let key = "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==";
    let handshake = lab.at(&format!("GET / HTTP/1.1\r\nHost: b.test:PORT\r\n{upgrade}\r\n{key}\r\n\r\n"));
    std::io::Write::write_all(&mut socket, handshake.as_bytes()).unwrap();
    assert!(crate::lab::read_until(&mut socket, "\r\n\r\n").contains("101"));
    gateway.reload(&lab.allow("b.test", "api = 'openai'"));
    lab.event(json!({"event": "done", "status": 101, "verdict": "deny"}));
}
