//! What an allowed exchange looks like at each end.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Version};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;

use crate::decisions::DOORS;
use crate::lab::{Gateway, Lab, RawOrigin, Reply, read_all, read_until};

fn serve_raw<'a>(lab: &'a Lab, origin: &RawOrigin) -> Gateway<'a> {
    lab.serve(&lab.allow("a.test", &format!("ports = [{}]", origin.port)))
}

fn get(origin: &RawOrigin, headers: &str) -> String {
    format!("GET http://a.test:{}/ HTTP/1.1\r\n{headers}\r\n", origin.port)
}

#[test]
fn each_leg_picks_its_own_version_and_connections_are_pooled() {
    let lab = Lab::new();
    let gateway =
        lab.serve(&(lab.allow("a.test", "") + &lab.allow("h1.test", "forward_headers = ['cookie']")));
    for (host, origin_version) in [("a.test", Version::HTTP_2), ("h1.test", Version::HTTP_11)] {
        for (option, head) in [("--http1.0", "http/1.0"), ("--http1.1", "http/1.1"), ("--http2", "http/2")] {
            let reply = gateway
                .curl(&format!("{option} https://{host}:PORT/ -d body -H Cookie:a=1 -H Cookie:b=2"))
                .ok();
            let seen = lab.origin.last();
            assert!(reply.head.starts_with(head), "{reply:?}");
            assert_eq!((seen.version, seen.body.unwrap()), (origin_version, "body".into()));
        }
    }
    assert_eq!(lab.origin.last().header("cookie"), Some("a=1; b=2"));
    assert_eq!(lab.origin.connections(), 2);
    gateway.curl("--interface 127.0.0.7 https://a.test:PORT/").ok();
    assert_eq!(lab.origin.connections(), 3, "another agent gets a connection of its own");
}

#[test]
fn http2_streams_both_ways_with_trailers() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    let (stream, mut config) = (gateway.tunnel("a.test:PORT"), gateway.tls_config());
    stream.set_nonblocking(true).unwrap();
    config.alpn_protocols = vec![b"h2".into()];
    let call = async {
        let stream = tokio::net::TcpStream::from_std(stream).unwrap();
        let tls =
            tokio_rustls::TlsConnector::from(Arc::new(config)).connect("a.test".try_into().unwrap(), stream);
        let handshake =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(tls.await.unwrap()));
        let (mut client, connection) = handshake.await.unwrap();
        tokio::spawn(connection);

        let (frames, mut queue) = tokio::sync::mpsc::unbounded_channel::<Result<Frame<Bytes>, String>>();
        let body =
            StreamBody::new(futures_util::stream::poll_fn(move |cx| queue.poll_recv(cx))).boxed_unsync();
        let request =
            Request::post(lab.at("https://a.test:PORT/echo")).header("te", "trailers").body(body).unwrap();
        let mut echo = client.send_request(request).await.unwrap().into_body();
        for word in ["ping", "pong"] {
            frames.send(Ok(Frame::data(word.into()))).unwrap();
            assert_eq!(echo.frame().await.unwrap().unwrap().into_data().unwrap(), word);
        }
        let refused = Request::head(lab.at("https://b.test:PORT/"))
            .body(StreamBody::new(futures_util::stream::empty()).boxed_unsync());
        let refused = client.send_request(refused.unwrap()).await.unwrap();
        assert_eq!(refused.status(), 403);
        assert_eq!(refused.collect().await.unwrap().to_bytes(), "");
        let trailers = |names: &[&str]| {
            names.iter().map(|name| (name.parse().unwrap(), 0.into())).collect::<HeaderMap>()
        };
        frames.send(Ok(Frame::trailers(trailers(&["grpc-status", "x-api-key"])))).unwrap();
        assert_eq!(echo.collect().await.unwrap().trailers(), Some(&trailers(&["grpc-status"])));
    };
    lab.origin.runtime.block_on(async { tokio::time::timeout(crate::lab::PATIENCE, call).await.unwrap() });
    assert_eq!(lab.origin.last().header("te"), Some("trailers"));
}

#[test]
fn credentials_are_stripped_unless_forwarded_and_the_log_says_so() {
    let lab = Lab::new();
    let gateway =
        lab.serve(&(lab.allow("a.test", "") + &lab.allow("b.test", "forward_headers = ['Authorization']")));
    let names = ["authorization", "cookie", "x-api-key", "x-amz-security-token"];
    let options = names.map(|name| format!("-H {name}:SECRET")).join(" ");
    for door in DOORS {
        for (host, kept) in [("a.test", &[][..]), ("b.test", &["authorization"])] {
            gateway.curl(&format!("{door}{host}:PORT/?key=SECRET -d x {options}")).ok();
            assert_eq!(
                names
                    .into_iter()
                    .filter(|name| lab.origin.last().headers.contains_key(*name))
                    .collect::<Vec<_>>(),
                kept
            );
        }
    }
    lab.event(json!({"event": "done", "host": "a.test", "stripped": names}));

    gateway.ask("GET http://me:SECRET@a.test:PORT/login HTTP/1.1\r\n\r\n").ok();
    assert!(
        !format!("{:?}", lab.origin.last()).contains("SECRET")
            && lab.origin.last().header("authorization").is_none()
    );
    lab.event(json!({"path": "/login", "stripped": ["userinfo"]}));
    gateway.ask("GET http://me:p%40ss@b.test:PORT/ HTTP/1.1\r\n\r\n").ok();
    assert_eq!(lab.origin.last().header("authorization"), Some("Basic bWU6cEBzcw=="));
    assert!(!lab.cli("log show --state-dir state --json").out.contains("SECRET"));
}

#[test]
fn a_401_after_stripping_says_why() {
    let lab = Lab::new();
    let gateway =
        lab.serve(&(lab.allow("a.test", "") + &lab.allow("b.test", "forward_headers = ['x-api-key']")));
    let url = "PORT/reply?status=401&www-authenticate=Bearer&egressd-stripped=forged";
    let reply = gateway.curl(&format!("https://a.test:{url} -H Authorization:x"));
    assert_eq!((reply.status, reply.header("www-authenticate")), (401, Some("bearer")));
    assert_eq!(reply.header("egressd-stripped"), Some("authorization"));
    assert!(reply.json()["detail"].as_str().unwrap().contains("forward_headers = [\"authorization\"]"));

    let partly = gateway.curl(&format!("https://b.test:{url} -H X-Api-Key:x -b k=v"));
    assert_eq!((partly.header("egressd-stripped"), &*partly.body), (Some("cookie"), "from the origin"));
    let untouched = gateway.curl(&format!("https://a.test:{url}"));
    assert_eq!((untouched.header("egressd-stripped"), &*untouched.body), (None, "from the origin"));
}

#[test]
fn only_end_to_end_headers_cross_and_they_keep_their_case() {
    let lab = Lab::new();
    let origin = RawOrigin::replying(
        "HTTP/1.1 200 OK\r\nAlt-Svc: h3=\":443\"\r\nConnection: X-Hop\r\nX-Hop: 1\r\nETAG: e\r\nContent-Length: 0\r\n\r\n",
    );
    let sent = "SOAPAction: a\r\nConnection: x-hop, host\r\nX-Hop: 1\r\nProxy-Connection: keep-alive\r\nUpgrade: h2c\r\n";
    let reply = serve_raw(&lab, &origin).raw(&get(&origin, sent));
    assert_eq!(
        origin.results(1),
        [format!("GET / HTTP/1.1\r\nSOAPAction: a\r\nHost: a.test:{}\r\n\r\n", origin.port)]
    );
    let mut lines: Vec<_> = reply.trim_end().lines().collect();
    lines.sort();
    assert_eq!(lines, ["Content-Length: 0", "ETAG: e", "HTTP/1.1 200 OK"]);
}

#[test]
fn the_origin_sees_one_framing() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    let chunks = "\r\n2;ext=1\r\nhi\r\n0\r\n\r\n";
    for (method, rest) in [
        ("POST", format!("Content-Length: 3\r\nTransfer-Encoding: chunked\r\n{chunks}")),
        ("POST", format!("Transfer-Encoding: Chunked\r\nContent-Length: 3\r\n{chunks}")),
        ("GET", format!("Transfer-Encoding: chunked\r\n{chunks}")),
        ("POST", "Connection: content-length\r\nContent-Length: 2\r\n\r\nhi".into()),
        ("POST", "Content-Length: 2\r\nContent-Length: 002\r\n\r\nhi".into()),
    ] {
        gateway.ask(&format!("{method} http://a.test:PORT/ HTTP/1.1\r\n{rest}")).ok();
        let seen = lab.origin.last();
        let framing = (seen.header("content-length"), seen.header("transfer-encoding"));
        assert!(matches!(framing, (Some("2"), None) | (None, Some("chunked"))), "{seen:?}");
        assert_eq!(seen.body.unwrap(), "hi");
    }
    let broken =
        "POST http://a.test:PORT/broken HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\nzz\r\n\r\n";
    gateway.ask(broken).is(400, "bad_request");
    assert!(lab.origin.seen().iter().all(|seen| seen.target != "/broken" || seen.body.is_none()));
}

#[test]
fn continue_comes_only_after_the_decision_and_pipelined_requests_stay_in_order() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", ""));
    let head = |host| {
        format!(
            "POST http://{host}:PORT/ HTTP/1.1\r\nUpgrade: websocket\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n"
        )
    };
    Reply::parse(&read_until(&mut gateway.send(&head("b.test")), "\r\n\r\n")).refused("host_not_allowed");
    let mut stream = gateway.send(&head("a.test"));
    assert_eq!(read_until(&mut stream, "\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
    stream.write_all(b"body").unwrap();
    Reply::parse(&read_until(&mut stream, "\r\n\r\nok")).ok();
    let hash = "230d8358dc8e8890b4c58deeb62912ee2f20357ae92a5cc861b98e68fe31acb5";
    lab.event(json!({"event": "done", "status": 200, "bytes_out": 4, "bytes_in": 2, "body_sha256": hash}));

    let requests: String =
        (1..=10).map(|size| format!("GET http://a.test:PORT/bytes?n={size} HTTP/1.1\r\n\r\n")).collect();
    let replies = gateway.raw(&(requests + "junk\r\n\r\n"));
    let replies: Vec<_> = replies.split("HTTP/1.1").skip(1).map(Reply::parse).collect();
    assert!((1..=10).eq(replies[..10].iter().map(|reply| reply.body.len())) && replies[10].status == 400);
}

#[test]
fn a_response_without_a_body_keeps_its_length_and_trips_no_cap() {
    for reply in [
        "HTTP/1.1 304 Not Modified\r\nContent-Length: 5000000000\r\n\r\n",
        "HTTP/1.1 204 No Content\r\nContent-Length: 0\r\n\r\n",
    ] {
        let (lab, origin) = (Lab::new(), RawOrigin::replying(reply));
        assert_eq!(serve_raw(&lab, &origin).raw(&get(&origin, "")), reply);
    }
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("h1.test", "max_response = 10"));
    for door in DOORS {
        assert_eq!(
            gateway.curl(&format!("-I {door}h1.test:PORT/bytes?n=500")).ok().header("content-length"),
            Some("500")
        );
    }
}

#[test]
fn a_response_over_the_cap_is_never_a_clean_end() {
    let lab = Lab::new();
    let gateway = lab.serve(&lab.allow("a.test", "max_response = '100kB'"));
    for door in DOORS.into_iter().chain(["--http1.0 http://", "--http1.0 https://"]) {
        let curl = |rest: &str| gateway.curl(&format!("{door}a.test:PORT/{rest}"));
        assert_eq!(curl("bytes?n=100000").ok().body.len(), 100_000);
        assert_eq!(curl("chunks?n=100000").ok().body.len(), 100_000);
        curl("bytes?n=100001").refused("response_too_large");
        let cut = curl("chunks?n=101000");
        assert!(!cut.is_whole && cut.body.len() <= 100_000, "{door}");
    }
    lab.event(json!({"event": "done", "path": "/chunks", "verdict": "deny", "reason": "response_too_large"}));
}

#[test]
fn an_upload_over_the_cap_never_arrives_whole() {
    let lab = Lab::new();
    let gateway =
        lab.serve(&["a.test", "h1.test"].map(|host| lab.allow(host, "max_upload = '100kB'")).concat());
    lab.write("fits", "x".repeat(100_000));
    lab.write("over", "x".repeat(100_001));
    for door in DOORS {
        gateway.curl(&format!("{door}a.test:PORT/over -d @over")).refused("upload_too_large");
    }
    lab.assert_nothing_left();
    for url in
        DOORS.into_iter().flat_map(|door| ["a.test", "h1.test"].map(|host| format!("{door}{host}:PORT")))
    {
        gateway
            .curl(&format!("{url}/over -d @over -H Transfer-Encoding:chunked"))
            .refused("upload_too_large");
        gateway.curl(&format!("{url}/fits -d @fits -H Transfer-Encoding:chunked")).ok();
    }
    for seen in lab.origin.seen() {
        assert_eq!(seen.body.map(|body| body.len()), (seen.target == "/fits").then_some(100_000));
    }
}

#[test]
fn an_event_arrives_at_once_and_a_body_that_dies_is_an_error() {
    let lab = Lab::new();
    let gateway = lab.serve(&(lab.allow("a.test", "") + &lab.allow("h1.test", "")));
    let mut streams =
        [("a.test", "/events"), ("a.test", "/dies"), ("h1.test", "/dies")].map(|(host, path)| {
            let mut stream = gateway.tls(host);
            write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
            read_until(&mut stream, "data: one\n\n");
            stream
        });
    let mut plain = gateway.send("GET http://a.test:PORT/dies HTTP/1.0\r\n\r\n");
    read_until(&mut plain, "data: one\n\n");
    lab.origin.finish_events();
    let ends = streams.each_mut().map(read_all);
    assert_eq!(ends, [("data: two\n\n".into(), true), (String::new(), false), (String::new(), false)]);
    assert!(!read_all(&mut plain).1);
    let at_once = gateway.curl("--http2 https://a.test:PORT/dies");
    assert!(!at_once.is_whole || at_once.status == 502, "{at_once:?}");
    lab.event(json!({"event": "done", "path": "/dies", "verdict": "error", "reason": "upstream_failed"}));
}

#[test]
fn an_origin_that_misbehaves_is_a_502() {
    for reply in [
        "",
        "not HTTP\r\n\r\n",
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nraw",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    ] {
        let (lab, origin) = (Lab::new(), RawOrigin::replying(reply));
        serve_raw(&lab, &origin).ask(&get(&origin, "")).is(502, "upstream_failed");
    }
}

#[test]
fn an_origins_early_answer_to_an_upload_gets_through() {
    let (lab, origin) =
        (Lab::new(), RawOrigin::replying("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"));
    let gateway = serve_raw(&lab, &origin);
    lab.write("large", "x".repeat(3_000_000));
    for _ in 0..8 {
        assert_eq!(gateway.curl(&format!("http://a.test:{}/ -d @large -H Expect:", origin.port)).status, 413);
    }
}

#[test]
fn only_a_safe_request_is_repeated_when_a_pooled_connection_was_closing() {
    let origin = RawOrigin::start(|stream| {
        let first = read_until(stream, "\r\n\r\n");
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
        let second = read_until(stream, "\r\n\r\n");
        format!("{}{}", &first[..4], &second[..4])
    });
    let lab = Lab::new();
    let gateway = serve_raw(&lab, &origin);
    gateway.ask(&get(&origin, "")).ok();
    gateway.ask(&get(&origin, "")).ok();
    gateway.ask(&get(&origin, "").replace("GET", "POST")).is(502, "upstream_failed");
    assert_eq!(origin.results(2), ["GET GET ", "GET POST"]);
}

#[test]
fn a_websocket_passes_with_the_frames_that_came_with_its_handshake() {
    let origin = RawOrigin::start(|stream| {
        let head = read_until(stream, "\r\n\r\n");
        stream
            .write_all(
                b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nhello",
            )
            .unwrap();
        head + &read_all(stream).0
    });
    let lab = Lab::new();
    let request =
        get(&origin, "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: k\r\n");
    let gateway = serve_raw(&lab, &origin);
    let mut stream = gateway.send("");
    stream.write_all(&[request.as_bytes(), b"\x81\x05early"].concat()).unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    let reply = Reply::parse(&read_all(&mut stream).0);
    assert_eq!((reply.status, reply.header("upgrade"), &*reply.body), (101, Some("websocket"), "hello"));
    let received = origin.results(1).remove(0);
    assert!(
        received.contains("Sec-WebSocket-Key: k\r\n") && received.ends_with("\r\n\r\n\u{fffd}\x05early"),
        "{received}"
    );
}

#[test]
fn a_url_with_no_path_is_sent_with_a_slash() {
    let lab = Lab::new();
    let gateway = Gateway::start(&lab, &lab.flags(&lab.allow("a.test", "")));
    for ending in ["", "#part", "?a#part"] {
        gateway.ask(&format!("GET http://a.test:PORT{ending} HTTP/1.1\r\n\r\n")).ok();
    }
    assert_eq!(lab.origin.targets(), ["/", "/", "/?a"]);
}
