//! Connects to a granted host, unless its name resolves to a local address that the grant did not mean.

use std::net::{IpAddr, Ipv4Addr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use mdos_ledger::Endpoint;
use mdos_ledger::event::ConnectionOutcome;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Domain suffixes that may resolve to a private address.
const LOCAL_NAMES: [&str; 5] = [".local", ".lan", ".internal", ".home.arpa", ".ts.net"];

#[derive(PartialEq)]
enum AddressKind {
    Public,
    Private,
    Loopback,
    /// Link-local, multicast and the like. Reachable only if the address itself is granted.
    Special,
}

fn kind_of(address: IpAddr) -> AddressKind {
    match address.to_canonical() {
        address if address.is_loopback() => AddressKind::Loopback,
        IpAddr::V4(v4) => match v4.octets() {
            [0 | 224.., ..] | [169, 254, ..] | [192, 0, 0, _] => AddressKind::Special,
            [10, ..] | [172, 16..32, ..] | [192, 168, ..] | [100, 64..128, ..] | [198, 18..20, ..] => {
                AddressKind::Private
            }
            _ => AddressKind::Public,
        },
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 and 6to4 carry an IPv4 address.
            [0x64, 0xff9b, .., high, low] | [0x2002, high, low, ..] => {
                kind_of(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
            }
            [0x2000..0x4000, ..] => AddressKind::Public,
            _ if v6.is_unique_local() => AddressKind::Private,
            _ => AddressKind::Special,
        },
    }
}

fn suits(target: &Endpoint, address: IpAddr) -> bool {
    let name = target.host();
    match kind_of(address) {
        _ if target.address().is_some() => true,
        AddressKind::Public => true,
        AddressKind::Private => !name.contains('.') || LOCAL_NAMES.iter().any(|ending| name.ends_with(ending)),
        AddressKind::Loopback => name == "localhost" || name.ends_with(".localhost"),
        AddressKind::Special => false,
    }
}

/// The name is resolved once, and the addresses that were checked are the ones that are tried.
pub fn dial(target: &Endpoint) -> Result<TcpStream, ConnectionOutcome> {
    let resolved = (target.host(), target.port.unwrap_or_default()).to_socket_addrs();
    let addresses: Vec<_> = resolved.map_err(|_| ConnectionOutcome::Unreachable)?.collect();
    if !addresses.iter().all(|address| suits(target, address.ip())) {
        return Err(ConnectionOutcome::LocalAddress);
    }
    addresses
        .iter()
        .find_map(|address| TcpStream::connect_timeout(address, CONNECT_TIME).ok())
        .ok_or(ConnectionOutcome::Unreachable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_name_may_lead_to_a_local_address() {
        let suits = |name, address: &str| suits(&Endpoint::new(name).unwrap(), address.parse().unwrap());
        let local = "127.0.0.2 ::1 ::ffff:127.0.0.1 0.0.0.0 :: 10.1.2.3 172.31.0.1 192.168.0.1 \
            100.64.0.1 fd00::1 fe80::1 224.0.0.1 64:ff9b::a00:1 2002:7f00:1::";
        assert!(local.split(' ').all(|address| !suits("example.org", address)));
        assert!(
            suits("example.org", "192.0.2.1")
                && suits("example.org", "2001:db8::1")
                && suits("example.org", "172.32.0.1")
        );
        assert!(
            suits("nas.lan", "10.1.2.3")
                && !suits("nas.lan", "127.0.0.1")
                && suits("localhost", "::1")
                && suits("10.1.2.3", "10.1.2.3")
        );
    }
}
