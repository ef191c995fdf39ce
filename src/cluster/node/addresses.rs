//! Where a node listens, and what it tells others when it is not told what to advertise.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use tokio::net::lookup_host;

use crate::cluster::DEFAULT_PORT;

/// The socket address for `--listen`. Of a name's addresses, IPv4 comes first.
pub(super) async fn resolve(listen: &str) -> std::io::Result<SocketAddr> {
    let found = lookup_host(listen).await?.min_by_key(SocketAddr::is_ipv6);
    found.ok_or_else(|| std::io::Error::other("the name has no address"))
}

/// `bound` itself if it names a host. Otherwise this machine's address on the way to a seed, or
/// failing that, on its first network.
pub(super) async fn advertised(bound: SocketAddr, seeds: &[String]) -> SocketAddr {
    if !bound.ip().is_unspecified() {
        return bound;
    }
    let host = towards(bound.ip(), seeds).await.or_else(|| first_interface(bound));
    host.map_or(seen_from_this_machine(bound), |host| SocketAddr::new(host, bound.port()))
}

async fn towards(any: IpAddr, seeds: &[String]) -> Option<IpAddr> {
    // Connecting a UDP socket sends nothing. It only looks up the route.
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(resolve(seeds.first()?).await.ok()?).ok()?;
    Some(socket.local_addr().ok()?.ip().to_canonical()).filter(|host| !host.is_loopback())
}

fn first_interface(bound: SocketAddr) -> Option<IpAddr> {
    let usable = if_addrs::get_if_addrs().ok()?.into_iter().filter(|interface| {
        let reachable = interface.is_oper_up() && !interface.is_loopback() && !interface.is_link_local();
        reachable && (bound.is_ipv6() || interface.ip().is_ipv4())
    });
    usable.min_by_key(|interface| (interface.ip().is_ipv6(), interface.index)).map(|interface| interface.ip())
}

pub(super) fn seen_from_this_machine(mut bound: SocketAddr) -> SocketAddr {
    if bound.ip().is_unspecified() {
        bound.set_ip(if bound.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    bound
}

/// The machine's name, with the port if that may be needed to tell its nodes apart.
pub(super) fn default_name(port: u16) -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    if port == DEFAULT_PORT { host } else { format!("{host}-{port}") }
}
