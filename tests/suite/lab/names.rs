//! The upstream resolver.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use hickory_resolver::proto::op::{Message, ResponseCode};
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use parking_lot::Mutex;

pub struct Names {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    answers: HashMap<String, Result<Vec<IpAddr>, ResponseCode>>,
    asked: Vec<String>,
    ignores_aaaa: bool,
    ttl: u32,
    delay: Option<(String, Duration)>,
}

impl Names {
    /// Every name is at 127.0.0.1 unless it is set, and no answer may be cached unless a TTL is.
    pub fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let names = Self { address: socket.local_addr().unwrap(), state: Arc::default() };
        let (state, mut packet) = (names.state.clone(), [0; 1500]);
        std::thread::spawn(move || {
            while let Ok((size, peer)) = socket.recv_from(&mut packet) {
                let reply = state.lock().answer(Message::from_vec(&packet[..size]).unwrap());
                if reply.queries[0].query_type() == RecordType::AAAA && state.lock().ignores_aaaa {
                    continue;
                }
                let (name, reply) = (reply.queries[0].name().to_ascii(), reply.to_vec().unwrap());
                match state.lock().delay.clone().filter(|(ending, _)| name.ends_with(ending)) {
                    None => drop(socket.send_to(&reply, peer).unwrap()),
                    Some((_, Duration::MAX)) => {}
                    Some((_, delay)) => {
                        let socket = socket.try_clone().unwrap();
                        std::thread::spawn(move || {
                            std::thread::sleep(delay);
                            socket.send_to(&reply, peer)
                        });
                    }
                }
            }
        });
        names
    }

    pub fn set(&self, name: &str, addresses: &str) {
        let addresses: Vec<IpAddr> = addresses.split_whitespace().map(|text| text.parse().unwrap()).collect();
        // A broken guard must not be able to make a test dial anything real.
        assert!(addresses.iter().all(|address| address.to_canonical().is_loopback()));
        self.state.lock().answers.insert(name.into(), Ok(addresses));
    }

    pub fn set_ttl(&self, seconds: u32) {
        self.state.lock().ttl = seconds;
    }

    pub fn ignore_aaaa(&self) {
        self.state.lock().ignores_aaaa = true;
    }

    /// In place of any earlier delay. With `Duration::MAX`, names with this ending get no answer.
    pub fn delay(&self, ending: &str, delay: Duration) {
        self.state.lock().delay = (!delay.is_zero()).then(|| (format!("{ending}."), delay));
    }

    pub fn fail(&self, name: &str, code: ResponseCode) {
        self.state.lock().answers.insert(name.into(), Err(code));
    }

    /// Each as "TYPE name", sorted.
    pub fn asked(&self) -> Vec<String> {
        let mut asked = self.state.lock().asked.clone();
        asked.sort();
        asked
    }
}

impl State {
    fn answer(&mut self, query: Message) -> Message {
        let question = query.queries[0].clone();
        let name = question.name().to_ascii().trim_end_matches('.').to_owned();
        self.asked.push(format!("{} {name}", question.query_type()));

        let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
        match self.answers.get(&name).cloned().unwrap_or(Ok(vec![[127, 0, 0, 1].into()])) {
            Ok(addresses) => {
                let data = addresses
                    .into_iter()
                    .map(RData::from)
                    .filter(|data| data.record_type() == question.query_type());
                reply.answers =
                    data.map(|data| Record::from_rdata(question.name().clone(), self.ttl, data)).collect();
            }
            Err(code) => reply.metadata.response_code = code,
        }
        reply.queries = query.queries;
        reply
    }
}
