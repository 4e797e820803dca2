//! What some clients do that has broken other proxies.

use std::io::Write;
use std::sync::Arc;

use rustls::client::{EchGreaseConfig, EchMode};
use rustls::crypto::aws_lc_rs::{self, hpke::DH_KEM_X25519_HKDF_SHA256_AES_128 as SUITE};
use rustls::crypto::hpke::Hpke;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::json;

use super::{assert_inspected, python, rig};
use crate::lab::{Reply, read_until};

#[test]
fn a_client_hello_with_grease_ech_is_inspected_and_tunnelled() {
    let rig = rig();
    let gateway = rig.serve(&rig.read("allow.toml"));
    let grease = EchGreaseConfig::new(SUITE, SUITE.generate_key_pair().unwrap().0);
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let builder = builder.with_ech(EchMode::Grease(grease)).unwrap();
    let config = Arc::new(builder.with_root_certificates(gateway.roots()).with_no_client_auth());
    for host in ["a.test", "c.test"] {
        let client = ClientConnection::new(config.clone(), host.try_into().unwrap()).unwrap();
        let mut tls = StreamOwned::new(client, gateway.tunnel(&format!("{host}:PORT")));
        write!(tls, "GET /{host} HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
        Reply::parse(&read_until(&mut tls, "\r\n\r\nok")).ok();
    }
    assert_inspected(&rig, "GET", "/a.test");
    rig.event(json!({"event": "done", "mode": "tunnel", "host": "c.test"}));
}

#[test]
fn urllib_with_the_strictness_of_python_3_13() {
    let rig = rig();
    let (flags, script) = python(
        "import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
print(urllib.request.urlopen('https://a.test:PORT/strict', context=context).read().decode())",
    );
    assert_eq!(rig.run(&flags, &script).ok().out, "ok\n");
    assert_inspected(&rig, "GET", "/strict");
}

#[test]
fn a_presigned_url_arrives_as_it_was_signed_and_stays_out_of_the_log() {
    let rig = rig();
    let target = "/bucket/a%20b%2Bc~.bin?X-Amz-Algorithm=AWS4-HMAC-SHA256\
        &X-Amz-Credential=AKIAIOSFODNN7EXAMPLE%2F20260101%2Fus-east-1%2Fs3%2Faws4_request\
        &X-Amz-Security-Token=a%2bb/c%3D%3D&X-Amz-SignedHeaders=host&X-Amz-Signature=5ec2e7&empty=&bare";
    for host in ["a.test", "h1.test"] {
        rig.write("url", rig.at(&format!("https://{host}:PORT{target}")));
        let ran = rig.run("--input url", "curl -fsS \"$(cat /inputs/url)\"").ok();
        assert_eq!((&*ran.out, &*ran.err, &*rig.origin.last().target), ("ok", "", target));
    }
    assert_inspected(&rig, "GET", "/bucket/a%20b%2Bc~.bin");
    let log = rig.cli("log show --state-dir state --json").out;
    assert!(!log.contains("AKIA") && !log.contains("5ec2e7"), "{log}");
}

#[test]
fn the_official_fetch_server_takes_an_allowed_host_for_a_public_one() {
    let rig = rig();
    let (flags, script) = python(
        "import asyncio, os, sys
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
async def main():
    server = StdioServerParameters(command=sys.executable, args=['-m', 'mcp_server_fetch'], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        result = await session.call_tool('fetch', {'url': 'https://a.test:PORT/page', 'raw': True})
        print(result.content[0].text)
asyncio.run(main())",
    );
    let ran = rig.run(&flags, &script).ok();
    assert!(ran.out.ends_with("/page:\nok\n"), "{ran:#?}");
    assert_inspected(&rig, "GET", "/page");
}

#[test]
fn python_reaches_a_server_inside_by_the_names_that_it_sends_to_the_proxy() {
    let rig = rig();
    let (flags, script) = python(
        "import http.server, socket, threading, urllib.request, httpx, requests
class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6
class Echo(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers['Content-Length']))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.path.encode() + body)
threading.Thread(target=Server(('::', 8000), Echo).serve_forever, daemon=True).start()
for name in ['app.localhost', '127.0.0.2', '[::1]', '0.0.0.0', socket.gethostname()]:
    url = f'http://{name}:8000/p?q'
    answers = [urllib.request.urlopen(url, b'!').read(), httpx.post(url, content=b'!').content, requests.post(url, b'!').content]
    print(answers == [b'/p?q!'] * 3)",
    );
    assert_eq!(rig.run(&flags, &script).ok().out, "True\n".repeat(5));
}
