//! A name server that answers no question truly, and sends none on. It is there to learn which hosts a job wants.
//!
//! The hosts that a job is granted are in its `/etc/hosts`, so any name that arrives here is not granted.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use mdos_ledger::Endpoint;

use super::super::namespaces::add_loopback_address;
use super::{Broker, Job};
use crate::{Blocked, Profile};

const PORT: u16 = 53;
const HEADER_BYTES: usize = 12;
const TYPE_A: u16 = 1;
const TYPE_AAAA: u16 = 28;
const SERVER_FAILURE: u8 = 2;
/// The C library asks no more servers than this.
const MAX_SERVERS: usize = 3;
/// A traced job gets a made-up address for each name, from this one on, so that it goes on to show its port.
const FIRST_MADE_UP: Ipv4Addr = Ipv4Addr::new(127, 78, 0, 1);
const MAX_MADE_UP: usize = 250;

pub struct NameServer {
    /// The addresses in `/etc/resolv.conf`.
    addresses: Vec<IpAddr>,
    /// In a network namespace: a socket at each of those.
    datagrams: Vec<UdpSocket>,
    /// In the machine's network, where a job has no UDP and is told to ask over TCP.
    streams: Option<TcpListener>,
}

impl NameServer {
    pub fn open(profile: Profile) -> io::Result<Self> {
        let config = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        let listed =
            config.lines().filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok());
        let mut addresses: Vec<IpAddr> = listed.take(MAX_SERVERS).collect();
        if addresses.is_empty() {
            addresses.push(Ipv4Addr::LOCALHOST.into());
        }
        let listen = |address: &IpAddr| add_loopback_address(*address).and_then(|()| UdpSocket::bind((*address, PORT)));
        let datagrams = addresses.iter().filter(|_| profile.has_own_network()).flat_map(listen).collect();
        let streams = profile.is_routed().then(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).transpose()?;
        Ok(Self { addresses, datagrams, streams })
    }

    /// Where a connection to `address` leads, if that is a name server's.
    pub fn route(&self, address: SocketAddr) -> Option<SocketAddr> {
        let real = self.streams.as_ref().and_then(|listener| listener.local_addr().ok()).unwrap_or(address);
        (address.port() == PORT && self.addresses.contains(&address.ip())).then_some(real)
    }
}

/// The name and the type of a query's question, and the offset of its end.
fn question(query: &[u8]) -> Option<(String, u16, usize)> {
    let mut labels = Vec::new();
    let mut at = HEADER_BYTES;
    while let length @ 1.. = usize::from(*query.get(at)?) {
        labels.push(String::from_utf8_lossy(query.get(at + 1..=at + length)?));
        at += 1 + length;
    }
    let [high, low, _, _] = *query.get(at + 1..)?.first_chunk()?;
    Some((labels.join("."), u16::from_be_bytes([high, low]), at + 5))
}

impl Job {
    /// The name for which `address` was made up.
    pub(super) fn name_at(&self, address: IpAddr) -> Option<Endpoint> {
        let IpAddr::V4(address) = address else { return None };
        Endpoint::new(self.names.get(address.to_bits().checked_sub(FIRST_MADE_UP.to_bits())? as usize)?).ok()
    }

    fn make_up_address(&mut self, name: &str) -> Option<Ipv4Addr> {
        if !self.names.iter().any(|known| known == name) && self.names.len() < MAX_MADE_UP {
            self.names.push(name.to_owned());
        }
        let index = self.names.iter().position(|known| known == name)?;
        Some(Ipv4Addr::from_bits(FIRST_MADE_UP.to_bits() + index as u32))
    }
}

impl Broker {
    pub(super) fn serve_names(self: &Arc<Self>) -> io::Result<()> {
        for socket in &self.name_server.datagrams {
            let socket = socket.try_clone()?;
            let broker = self.clone();
            std::thread::Builder::new().spawn(move || {
                let mut query = [0; 512];
                while let Ok((length, client)) = socket.recv_from(&mut query) {
                    broker.reply(&query[..length]).map(|reply| socket.send_to(&reply, client));
                }
            })?;
        }
        if let Some(listener) = &self.name_server.streams {
            let listener = listener.try_clone()?;
            let broker = self.clone();
            std::thread::Builder::new()
                .spawn(move || listener.incoming().flatten().for_each(|client| drop(broker.converse(client))))?;
        }
        Ok(())
    }

    fn converse(&self, mut client: TcpStream) -> io::Result<()> {
        client.set_read_timeout(Some(Duration::from_secs(1)))?;
        loop {
            let mut length = [0; 2];
            client.read_exact(&mut length)?;
            let mut query = vec![0; u16::from_be_bytes(length).into()];
            client.read_exact(&mut query)?;
            let reply = self.reply(&query).ok_or(io::ErrorKind::InvalidData)?;
            client.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat())?;
        }
    }

    /// Notes the name, and gives the reply of RFC 1035.
    fn reply(&self, query: &[u8]) -> Option<Vec<u8>> {
        let (name, kind, end) = question(query)?;
        let machine = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
        let is_wanted = |host: &Endpoint| {
            let is_machine = host.host() == machine || host.host().starts_with(&format!("{machine}."));
            matches!(kind, TYPE_A | TYPE_AAAA) && host.port.is_none() && !host.is_anywhere() && !is_machine
        };
        let mut job = self.job();
        let host = Endpoint::new(&name).ok().filter(is_wanted);
        let address = host.as_ref().filter(|_| self.profile.traces).and_then(|host| job.make_up_address(host.host()));
        host.into_iter().for_each(|host| job.note(Blocked::Network(host)));

        let code = if address.is_some() { 0 } else { SERVER_FAILURE };
        let record = address.filter(|_| kind == TYPE_A);
        // The id, the flags of a recursive reply, and the numbers of questions, answers and other records.
        let mut reply = vec![query[0], query[1], 0x81, 0x80 | code, 0, 1, 0, record.is_some().into(), 0, 0, 0, 0];
        reply.extend(&query[HEADER_BYTES..end]);
        if let Some(address) = record {
            // A pointer to the question's name, type A, class IN, no time to live, and four bytes of address.
            reply.extend([0xc0, HEADER_BYTES as u8, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4]);
            reply.extend(address.octets());
        }
        Some(reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_is_read_whole_or_not_at_all() {
        let query = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x07example\x03org\0\0\x1c\0\x01";
        assert_eq!(question(query), Some(("example.org".to_owned(), TYPE_AAAA, query.len())));
        assert!((0..query.len()).all(|length| question(&query[..length]).is_none()));
    }
}
