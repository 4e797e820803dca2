//! How a client begins: a request's head, SOCKS, or a ClientHello.

use std::sync::Arc;

use http::Request;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use tokio::io::{AsyncReadExt, BufReader};

use super::{Target, at_once, each, piece_size};
use crate::policy::{Ask, Destination, Scheme};
use crate::proxy::parsers;

pub const REQUEST: Target = Target {
    name: "request",
    run: request,
    seeds: || {
        each([
            "GET http://u:p@a.test:80/dns-query?dns=x\nhost: a.test\nupgrade: websocket\nproxy-authorization: Basic YTpi",
            "GET http://a.test#x",
            "CONNECT [::1]:443\nproxy-authorization: Bearer x",
            "OPTIONS *\ntransfer-encoding: gzip, chunked\naccept: application/dns-message",
        ])
    },
};
pub const SOCKS: Target = Target {
    name: "socks",
    run: socks,
    seeds: || {
        let by_name = b"\x05\x01\x02\x01\x01u\x02pw\x05\x01\0\x03\x06a.test\x01\xbbearly";
        each([&by_name[..], b"\x05\x01\0\x05\x01\0\x01\x7f\0\0\x01\0\x50"])
    },
};
pub const HELLO: Target = Target {
    name: "hello",
    run: hello,
    seeds: || {
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_protocol_versions(&[&rustls::version::TLS12]).unwrap();
        let config = Arc::new(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
        let mut hello = Vec::new();
        ClientConnection::new(config, "a.test".try_into().unwrap()).unwrap().write_tls(&mut hello).unwrap();
        vec![hello]
    },
};

/// The URL that is left to be sent is the path that was judged, and a tunnel's requests stay in it.
fn request(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.lines();
    let (method, target) = lines.next().and_then(|line| line.split_once(' ')).unwrap_or_default();
    let fields = lines.filter_map(|line| line.split_once(": "));
    let head = fields
        .fold(Request::builder().method(method).uri(target), |head, (name, value)| head.header(name, value));
    let Ok(request) = head.body(String::new()) else { return };
    assert_eq!(
        parsers::password(request.headers()).is_some(),
        request.headers().contains_key("proxy-authorization")
    );

    let tunnel = (Scheme::Https, Destination { host: "tunnel.test".parse().unwrap(), port: 443 });
    for inside in [None, Some(&tunnel)] {
        let mut sent = request.clone();
        match parsers::ask(&mut sent, inside) {
            Ok(Ask::Request(asked)) => {
                assert!(sent.uri().authority().is_none() && sent.uri().path() == &*asked.path);
                assert!(inside.is_none_or(|(_, destination)| *destination == asked.destination));
                assert!(request.headers().get_all("host").iter().count() < 2 && asked.destination.port > 0);
            }
            Ok(_) => assert!(inside.is_none() && method == "CONNECT"),
            Err(_) => {}
        }
    }
}

/// It takes all of the request, and no byte that is meant for the tunnel.
fn socks(input: &[u8]) {
    let negotiate = |mut bytes: &[u8]| {
        let asked = at_once(parsers::negotiate(&mut tokio::io::join(&mut bytes, tokio::io::sink())));
        asked.ok().map(|asked| (asked, bytes.len()))
    };
    let Some((asked, left)) = negotiate(input) else { return };
    let request = &input[..input.len() - left];
    assert!(
        request.ends_with(&asked.0.port.to_be_bytes()) && negotiate(&request[..request.len() - 1]).is_none()
    );
    assert_eq!(asked.0.host.to_string().parse(), Ok(asked.0.host.clone()));
    assert_eq!(negotiate(request), Some((asked, 0)));
}

/// However it is cut, it has the same name, and every byte is kept to be passed on.
fn hello(input: &[u8]) {
    let [whole, cut] = [input.len(), piece_size(input)].map(|size| {
        let (first, second) = input.split_at(size.min(input.len()));
        let mut client = BufReader::new(first.chain(second));
        let (hello, mut rest) = at_once(parsers::read_hello(&mut client)).ok()?;
        at_once(client.read_to_end(&mut rest)).unwrap();
        assert_eq!([&hello.bytes[..], &rest].concat(), input);
        Some(hello.parsed.client_hello().server_name().map(String::from))
    });
    // What follows a ClientHello may spoil it, if it comes in the same read.
    assert!(whole.is_none() || whole == cut);
}
