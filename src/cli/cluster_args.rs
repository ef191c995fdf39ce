//! How a command finds the cluster and its token: from flags, the environment, or a node on this machine.

use std::env::{self, VarError};
use std::net::Ipv6Addr;
use std::path::PathBuf;

use clap::Args;

use super::Failure;
use crate::cluster::{Client, DEFAULT_PORT, local};
use crate::net::{ClusterKey, Endpoint, Token};

#[derive(Args)]
pub(super) struct TokenArgs {
    /// A file that holds the cluster's token [default: the variable STREAMD_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl TokenArgs {
    /// The token, if the user gave one.
    pub fn given(&self) -> Result<Option<Token>, Failure> {
        let token = match (&self.token_file, env::var(Token::VARIABLE)) {
            (Some(file), _) => Token::read(file),
            (None, Ok(text)) => Token::new(&text),
            (None, Err(VarError::NotPresent)) => return Ok(None),
            (None, Err(_)) => return Err(Failure::Usage(format!("{} is not UTF-8 text", Token::VARIABLE))),
        };
        token.map(Some).map_err(|error| Failure::Usage(error.to_string()))
    }
}

/// What every client command takes.
#[derive(Args)]
pub(super) struct ClusterArgs {
    /// Any nodes of the cluster [default: the node on this machine]
    #[arg(long, env = "STREAMD_CLUSTER", value_name = "ADDR[,ADDR...]", value_delimiter = ',', value_parser = address)]
    cluster: Vec<String>,
    #[command(flatten)]
    token: TokenArgs,
}

impl ClusterArgs {
    /// Runs `work` with a client of the cluster.
    pub fn with_client<T>(
        &self,
        work: impl AsyncFnOnce(&Client) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let key = ClusterKey::derive(&self.token()?);
        // The extra thread keeps the connection alive while `work` waits for a terminal or a pipe.
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?
            .block_on(async { work(&Client::new(Endpoint::client(&key)?, self.addresses())).await })
    }

    fn addresses(&self) -> Vec<String> {
        if !self.cluster.is_empty() {
            return self.cluster.clone();
        }
        let nearby = local::node_address(&local::default_data_dir());
        vec![nearby.unwrap_or_else(|| format!("127.0.0.1:{DEFAULT_PORT}"))]
    }

    fn token(&self) -> Result<Token, Failure> {
        let nearby = local::token_file(&local::default_data_dir());
        match self.token.given()? {
            Some(token) => Ok(token),
            None if nearby.exists() => Ok(Token::read(&nearby)?),
            None => Err(Failure::Usage(format!(
                "no token for the cluster: set {}, or pass --token-file (each node keeps a copy, in the \
                 file `token` of its data directory)",
                Token::VARIABLE
            ))),
        }
    }
}

/// Parses `HOST[:PORT]`, and adds the default port.
pub(super) fn address(text: &str) -> Result<String, String> {
    host_and_port(text).map(|(host, port)| format!("{host}:{}", port.unwrap_or(DEFAULT_PORT)))
}

/// Parses `HOST[:PORT]`. An IPv6 host comes back in brackets.
pub(super) fn host_and_port(text: &str) -> Result<(String, Option<u16>), String> {
    let text = text.trim();
    if text.parse::<Ipv6Addr>().is_ok() {
        return Ok((format!("[{text}]"), None));
    }
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:[]%".contains(c);
    if !(1..=255).contains(&host.len()) || !text.chars().all(is_plain) {
        return Err(format!("expected HOST:PORT, such as 10.0.0.1:{DEFAULT_PORT}"));
    }
    let port = port.map(|port| port.parse().map_err(|_| format!("`{port}` is not a port number")));
    Ok((host.to_owned(), port.transpose()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_get_the_default_port_or_a_reason() {
        let parsed = ["a", " a:1", "::1", "[::1]", "[::1]:1"].map(|text| address(text).unwrap());
        assert_eq!(parsed, ["a:7700", "a:1", "[::1]:7700", "[::1]:7700", "[::1]:1"]);
        for text in ["", ":1", "a:", "a:70000", "http://a:1"] {
            assert!(address(text).is_err(), "{text}");
        }
    }
}
