//! The DNS front door.

use std::io::{Read, Write};
use std::time::Duration;

use hickory_resolver::proto::op::{Message, ResponseCode};

use super::{assert_edge, padded};
use crate::faults::agent::{Agent, query};
use crate::faults::serve;
use crate::lab::{Lab, PATIENCE, eventually};

pub fn ask(stream: &mut (impl Read + Write), query: &[u8]) -> Option<Message> {
    let mut length = (query.len() as u16).to_be_bytes();
    stream.write_all(&[&length, query].concat()).and_then(|()| stream.read_exact(&mut length)).ok()?;
    let mut answer = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut answer).ok().map(|()| Message::from_vec(&answer).unwrap())
}

/// Also returns the answer's size.
fn ask_by_datagram(agent: &Agent, query: &[u8]) -> (Message, usize) {
    let (socket, mut answer) = (agent.datagrams().unwrap(), [0; 4096]);
    socket.set_read_timeout(Some(PATIENCE)).and_then(|()| socket.send(query)).unwrap();
    let size = socket.recv(&mut answer).unwrap();
    (Message::from_vec(&answer[..size]).unwrap(), size)
}

/// Its OPT record offers 4,096 bytes, and has the padding option.
fn with_edns(name: &str, size: usize) -> Vec<u8> {
    let mut padded = query(name);
    let padding = (size - padded.len() - 15) as u16;
    padded[11] = 1;
    padded.extend([0, 0, 41, 16, 0, 0, 0, 0, 0]);
    padded.extend([padding + 4, 12, padding].into_iter().flat_map(u16::to_be_bytes));
    padded.resize(size, 0);
    padded
}

#[test]
fn a_query_and_its_answer() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    let answers =
        |query: &[u8]| ask(&mut agent.connect(gateway.dns).unwrap(), query).map(|it| it.answers.len());
    assert_edge(4096, |size| answers(&with_edns("a.test", size)) == Some(1));
    assert_eq!(lab.names.asked(), ["A a.test", "AAAA a.test"]);
    assert_edge(4096, |size| ask_by_datagram(&agent, &with_edns("c.test", size)).0.answers.len() == 1);
    assert_eq!(lab.names.asked(), ["A a.test", "A c.test", "AAAA a.test", "AAAA c.test"]);
    assert_edge(32, |count| {
        let name = format!("n{count}.raw.test");
        lab.names.set(&name, &(1..=count).map(|last| format!("127.0.0.{last} ")).collect::<String>());
        answers(&query(&name)) == Some(count)
    });
}

#[test]
fn an_answer_in_a_datagram() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    let addresses =
        |start: &str, count| (1..=count).map(|last| format!("{start}.{last} ")).collect::<String>();
    // The header, the question beside its name, and each address take these many bytes.
    assert_edge(512, |size| {
        let name = padded("….raw.test", 'n', size - 12 - 6 - 30 * 16);
        lab.names.set(&name, &addresses("127.0.0", 30));
        let (answer, got) = ask_by_datagram(&agent, &query(&name));
        assert_eq!(answer.metadata.truncation, got != size);
        got == size
    });
    // Only with IPv4 addresses among the AAAA records can an answer be so long. Those are left out if they are late.
    assert_edge(1232, |size| {
        let name = padded(&format!("….{0}.{0}.raw.test", "n".repeat(60)), 'n', size - 12 - 6 - 64 * 16 - 11);
        lab.names.set(&name, &(addresses("127.0.0", 32) + &addresses("::ffff:127.0.1", 32)));
        let mut got = 0;
        eventually(|| {
            let answer;
            (answer, got) = ask_by_datagram(&agent, &with_edns(&name, 300));
            answer.metadata.truncation || answer.answers.len() == 64
        });
        got == size
    });
}

#[test]
fn an_answers_ttl() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    let [kept, lowered] = [59, 3600].map(|ttl| {
        lab.names.set_ttl(ttl);
        ask_by_datagram(&agent, &query(&format!("n{ttl}.raw.test"))).0.answers[0].ttl
    });
    // It counts down from the moment that it comes.
    assert!((1..=59).contains(&kept) && lowered == 60, "{kept}, {lowered}");
}

#[test]
fn queries_in_hand_on_a_connection() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    lab.names.delay("raw.test", Duration::MAX);
    // The last is refused without a lookup, so its answer comes first unless it has to wait.
    assert_edge(32, |count| {
        let mut stream = agent.connect(gateway.dns).unwrap();
        for query in (1..count).map(|number| query(&format!("n{number}-of-{count}.raw.test"))) {
            stream.write_all(&[&(query.len() as u16).to_be_bytes()[..], &query].concat()).unwrap();
        }
        ask(&mut stream, &query("b.test")).unwrap().metadata.response_code == ResponseCode::NXDomain
    });
}

/// `times` tries one more.
#[test]
fn connections_in_all() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let mut agent = Agent::well_behaved(&lab, &gateway);
    // The first is still there when the last is served, unless it has run out of time.
    eventually(|| {
        let connect = |number: u32| {
            agent.address = [127, 1, 0, (number / 32) as u8].into();
            agent.connect(gateway.dns).unwrap()
        };
        let mut open: Vec<_> = (0..1024).map(connect).collect();
        [1023, 0].into_iter().all(|index| ask(&mut open[index], &query("a.test")).is_some())
    });
}
