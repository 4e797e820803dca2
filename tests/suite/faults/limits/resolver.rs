//! The DNS front door.

use std::io::{Read, Write};

use hickory_resolver::proto::op::Message;

use super::assert_edge;
use crate::faults::agent::{Agent, query};
use crate::faults::serve;
use crate::lab::Lab;

pub fn ask(stream: &mut (impl Read + Write), query: &[u8]) -> Option<Message> {
    let mut length = (query.len() as u16).to_be_bytes();
    stream.write_all(&[&length, query].concat()).and_then(|()| stream.read_exact(&mut length)).ok()?;
    let mut answer = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut answer).ok().map(|()| Message::from_vec(&answer).unwrap())
}

#[test]
fn a_query_and_its_answer() {
    let lab = Lab::new();
    let gateway = serve(&lab, "");
    let agent = Agent::well_behaved(&lab, &gateway);
    let answers =
        |query: &[u8]| ask(&mut agent.connect(gateway.dns).unwrap(), query).map(|it| it.answers.len());
    assert_edge(4096, |size| {
        // An OPT record with the padding option.
        let mut padded = query("a.test");
        let padding = (size - padded.len() - 15) as u16;
        padded[11] = 1;
        padded.extend([0, 0, 41, 16, 0, 0, 0, 0, 0]);
        padded.extend([padding + 4, 12, padding].into_iter().flat_map(u16::to_be_bytes));
        padded.resize(size, 0);
        answers(&padded) == Some(1)
    });
    assert_eq!(lab.names.asked(), ["A a.test", "AAAA a.test"]);
    assert_edge(32, |count| {
        let name = format!("n{count}.raw.test");
        lab.names.set(&name, &(1..=count).map(|last| format!("127.0.0.{last} ")).collect::<String>());
        answers(&query(&name)) == Some(count)
    });
}
