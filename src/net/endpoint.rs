//! One UDP socket, and the connections that are made from it and to it.
//!
//! Packets start at 1200 bytes, which every path carries, and grow only once probes show that larger
//! ones arrive. The connection's receive window is unlimited, so a stream that is not being read
//! never holds up another.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select_ok;
use parking_lot::Mutex;
use quinn::{EndpointConfig, MtuDiscoveryConfig, TransportConfig};
use quinn_proto::HashedConnectionIdGenerator;
use rustix::net::sockopt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::token::TLS_NAME;
use super::{ClusterId, ClusterKey, Fault, Identity, NetError, Stream};

/// Above 6550 bytes, segmentation offload fails silently and throughput collapses.
const MAX_PACKET_BYTES: u16 = 6500;
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// The most streams that one end can have opened on a connection at once.
pub const MAX_STREAMS: u32 = 4096;
/// Each allowed stream costs memory, and most connections carry only gossip. So they start with this
/// many, and get the rest once half are used.
const FIRST_STREAMS: u32 = 32;
/// Sets the pace of retries until the real round trip is known. QUIC's default suits the internet.
const ASSUMED_ROUND_TRIP: Duration = Duration::from_millis(20);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
/// How long a silent connection lives, between listeners.
const LISTENER_PATIENCE: Duration = Duration::from_secs(5);
/// Clients give up sooner: they have other nodes to try, and a person waiting.
const CLIENT_PATIENCE: Duration = Duration::from_millis(2500);
const KEEP_ALIVES_PER_TIMEOUT: u32 = 5;
const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

/// A process's place on the network. Clones share the socket. Needs a Tokio runtime.
#[derive(Clone, Debug)]
pub struct Endpoint {
    quic: quinn::Endpoint,
    address: SocketAddr,
    identity: Arc<Mutex<Identity>>,
}

impl Endpoint {
    /// An endpoint that accepts connections on `address`, and makes them too.
    pub fn listen(address: SocketAddr, key: &ClusterKey, identity: Identity) -> io::Result<Self> {
        Self::new(UdpSocket::bind(address)?, key, identity, true)
    }

    /// An endpoint that only makes connections.
    pub fn client(key: &ClusterKey) -> io::Result<Self> {
        let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))
            .or_else(|_| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)))?;
        Self::new(socket, key, Identity::default(), false)
    }

    fn new(socket: UdpSocket, key: &ClusterKey, identity: Identity, listens: bool) -> io::Result<Self> {
        // Smaller buffers only cost speed, so a system that refuses these is no reason to stop.
        let _ = sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER_BYTES);
        let _ = sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER_BYTES);
        let address = socket.local_addr()?;
        let mut config = EndpointConfig::new(Arc::new(key.reset_key(address.port())));
        config.max_udp_payload_size(MAX_PACKET_BYTES).map_err(io::Error::other)?;
        // A restarted process resets only connections whose ids look like its own.
        config.cid_generator(|| Box::new(HashedConnectionIdGenerator::from_key(0)));
        config.min_reset_interval(Duration::from_millis(1));

        let (server_tls, client_tls) = key.tls().map_err(|cause| io::Error::other(cause.to_string()))?;
        let transport = Arc::new(transport(if listens { LISTENER_PATIENCE } else { CLIENT_PATIENCE }));
        let mut server = quinn::ServerConfig::with_crypto(Arc::new(server_tls));
        server.transport_config(transport.clone());
        let mut client = quinn::ClientConfig::new(Arc::new(client_tls));
        client.transport_config(transport);

        let runtime = Arc::new(quinn::TokioRuntime);
        let mut quic = quinn::Endpoint::new(config, listens.then_some(server), socket, runtime)?;
        quic.set_default_client_config(client);
        Ok(Self { quic, address, identity: Arc::new(Mutex::new(identity)) })
    }

    /// The address that the socket is bound to.
    pub fn local_address(&self) -> SocketAddr {
        self.address
    }

    /// From now on, refuses processes of any other cluster.
    pub fn enter_cluster(&self, cluster: ClusterId) {
        self.identity.lock().cluster = Some(cluster);
    }

    /// Connects to `address` (`host:port`), resolving it anew. Of several hosts, the quickest wins.
    pub async fn connect(&self, address: &str) -> Result<Connection, NetError> {
        let peer = Arc::from(address);
        let unresolved = |cause: String| Fault::Unresolved(cause).at(&peer);
        let hosts = tokio::net::lookup_host(address).await.map_err(|cause| unresolved(cause.to_string()))?;
        let attempts: Vec<_> = hosts.filter_map(|host| self.quic.connect(host, TLS_NAME).ok()).collect();
        if attempts.is_empty() {
            return Err(unresolved(format!("it has no address that {} can reach", self.address)));
        }
        let connect = async {
            let (quic, _) = select_ok(attempts).await.map_err(|cause| Fault::from(cause).at(&peer))?;
            let mut connection = Connection { quic, address: peer.clone(), peer: Arc::default() };
            let ours = self.identity.lock().clone();
            connection.peer = Arc::new(connection.call(&ours).await?);
            ours.admit(&connection.peer).map_err(|fault| fault.at(&peer))?;
            Ok(connection)
        };
        timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|_| Err(Fault::Silent.at(&peer)))
    }

    /// Waits for someone to call. `None` once the endpoint is closed.
    pub async fn accept(&self) -> Option<Incoming> {
        let quic = self.quic.accept().await?;
        Some(Incoming { quic, identity: self.identity.lock().clone() })
    }

    /// Has `answer` take each stream of each caller, in a task of its own, until the endpoint is closed.
    pub async fn serve<F>(self, answer: impl Fn(Stream) -> F + Clone + Send + 'static)
    where
        F: Future<Output: Send> + Send + 'static,
    {
        while let Some(incoming) = self.accept().await {
            let answer = answer.clone();
            tokio::spawn(async move {
                let Ok(connection) = incoming.establish().await else { return };
                while let Ok(stream) = connection.accept().await {
                    tokio::spawn(answer(stream));
                }
            });
        }
    }

    /// Ends every connection, and gives the peers a moment to hear of it.
    pub async fn close(&self) {
        self.quic.close(0u8.into(), b"it is shutting down");
        let _ = timeout(CLOSE_TIMEOUT, self.quic.wait_idle()).await;
    }
}

fn transport(patience: Duration) -> TransportConfig {
    let mut discovery = MtuDiscoveryConfig::default();
    discovery.upper_bound(MAX_PACKET_BYTES);
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(FIRST_STREAMS.into())
        .max_concurrent_uni_streams(0u8.into())
        .mtu_discovery_config(Some(discovery))
        .initial_rtt(ASSUMED_ROUND_TRIP)
        .max_idle_timeout(patience.try_into().ok())
        .keep_alive_interval(Some(patience / KEEP_ALIVES_PER_TIMEOUT));
    transport
}

/// A caller that has proved nothing yet. Establish each in a task of its own.
#[derive(Debug)]
pub struct Incoming {
    quic: quinn::Incoming,
    identity: Identity,
}

impl Incoming {
    /// Completes the handshake, and checks who is calling.
    pub async fn establish(self) -> Result<Connection, NetError> {
        let address = Arc::from(self.quic.remote_address().to_string());
        let establish = async {
            let quic = self.quic.await.map_err(|cause| Fault::from(cause).at(&address))?;
            let mut connection = Connection { quic, address: address.clone(), peer: Arc::default() };
            let mut stream = connection.accept().await?;
            connection.peer = Arc::new(stream.receive().await?);
            stream.send(&self.identity).await?;
            if let Err(fault) = self.identity.admit(&connection.peer) {
                // Closing now could discard the reply from which the caller learns the reason.
                let _ = timeout(CONNECT_TIMEOUT, connection.quic.closed()).await;
                return Err(fault.at(&address));
            }
            Ok(connection)
        };
        timeout(LISTENER_PATIENCE, establish).await.unwrap_or_else(|_| Err(Fault::Silent.at(&address)))
    }
}

/// An authenticated connection. It lasts while a clone or a stream of it does, and the peer answers.
#[derive(Clone, Debug)]
pub struct Connection {
    quic: quinn::Connection,
    address: Arc<str>,
    peer: Arc<Identity>,
}

impl Connection {
    /// Who was at the other end when the connection was made.
    pub fn peer(&self) -> &Identity {
        &self.peer
    }

    /// The peer's address, as it was dialled or seen.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Sends a request and waits for its one response.
    pub async fn call<R: DeserializeOwned>(&self, request: &impl Serialize) -> Result<R, NetError> {
        self.open(request).await?.receive().await
    }

    /// Opens a stream with its first frame.
    pub async fn open(&self, request: &impl Serialize) -> Result<Stream, NetError> {
        let mut stream = self.stream(self.quic.open_bi().await)?;
        stream.send(request).await?;
        Ok(stream)
    }

    /// Waits for the peer to open a stream.
    pub async fn accept(&self) -> Result<Stream, NetError> {
        let halves = self.quic.accept_bi().await;
        if halves.as_ref().is_ok_and(|(send, _)| send.id().index() == u64::from(FIRST_STREAMS / 2)) {
            self.quic.set_max_concurrent_bi_streams(MAX_STREAMS.into());
        }
        self.stream(halves)
    }

    /// Sends a message that may be lost. Up to 1100 bytes always fit.
    pub fn send_datagram(&self, datagram: Bytes) {
        let _ = self.quic.send_datagram(datagram);
    }

    /// Waits for a datagram. `None` once the connection has ended.
    pub async fn receive_datagram(&self) -> Option<Bytes> {
        self.quic.read_datagram().await.ok()
    }

    /// Whether the connection has ended.
    pub fn is_closed(&self) -> bool {
        self.quic.close_reason().is_some()
    }

    /// Resolves when the connection ends.
    pub async fn closed(&self) {
        self.quic.closed().await;
    }

    fn stream(
        &self,
        halves: Result<(quinn::SendStream, quinn::RecvStream), quinn::ConnectionError>,
    ) -> Result<Stream, NetError> {
        let halves = halves.map_err(|cause| Fault::from(cause).at(&self.address))?;
        Ok(Stream::new(self.quic.clone(), self.address.clone(), halves))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::Token;

    #[tokio::test]
    async fn thousands_of_streams_can_be_open_at_once() {
        const STREAMS: u32 = 2000;
        let key = ClusterKey::derive(&Token::generate());
        let listen = || Endpoint::listen((Ipv4Addr::LOCALHOST, 0).into(), &key, Identity::default()).unwrap();
        let (caller, callee) = (listen(), listen());
        let call = async {
            let connection = caller.connect(&callee.local_address().to_string()).await.unwrap();
            let mut open = Vec::new();
            for number in 0..STREAMS {
                open.push(connection.open(&number).await.unwrap());
            }
            open
        };
        let answer = async {
            let connection = callee.accept().await.unwrap().establish().await.unwrap();
            let mut open = Vec::new();
            for number in 0..STREAMS {
                let mut stream = connection.accept().await.unwrap();
                assert_eq!(stream.receive::<u32>().await.unwrap(), number);
                open.push(stream);
            }
            open
        };
        timeout(Duration::from_secs(60), async { tokio::join!(call, answer) }).await.unwrap();
    }
}
