//! The port and the token of `streamd run --listen`.

use std::net::ToSocketAddrs;

use clap::Args;

use super::Failure;
use super::cluster_args::{TokenArgs, address};
use super::progress::say;
use crate::builtin::feeder;
use crate::cluster::listener::Listener;
use crate::cluster::local;
use crate::component::Role;
use crate::net::{ClusterKey, Token};
use crate::store::{create_private_dir, write_durably};
use crate::topology::Topology;

#[derive(Args)]
pub(super) struct ListenArgs {
    /// Let `feed`, `query`, `status` and other clients reach it here, over UDP [default: 127.0.0.1:7700]
    #[arg(long, value_name = "HOST:PORT", num_args = 0..=1, default_missing_value = "127.0.0.1", value_parser = address)]
    listen: Option<String>,
    #[command(flatten)]
    token: TokenArgs,
}

impl ListenArgs {
    /// Takes the port, if one is asked for.
    pub fn bind(&self, topology: &Topology) -> Result<Option<Listener>, Failure> {
        let Some(address) = &self.listen else {
            let is_feeder = |role, kind: &str| role == Role::Spout && kind == feeder::TYPE;
            for spout in topology.components.iter().filter(|it| is_feeder(it.role, &it.kind)) {
                say(&format!(
                    "warning: `streamd feed` can reach the feeder `{}` only with --listen",
                    spout.name
                ));
            }
            return Ok(None);
        };
        let key = ClusterKey::derive(&self.token()?);
        let bind = || {
            let host = address.to_socket_addrs()?.next().ok_or(std::io::ErrorKind::AddrNotAvailable)?;
            Listener::bind(host, &key)
        };
        let unusable =
            |error| format!("cannot listen on {address}: {error}; choose another with --listen HOST:PORT");
        bind().map(Some).map_err(|error| Failure::Failed(unusable(error)))
    }

    /// As for a node with the default data directory, so that clients on this machine need no flag.
    fn token(&self) -> Result<Token, Failure> {
        if let Some(token) = self.token.given()? {
            return Ok(token);
        }
        let dir = local::default_data_dir();
        let file = local::token_file(&dir);
        if !file.exists() {
            create_private_dir(&dir)?;
            write_durably(&file, format!("{}\n", Token::generate().reveal()).as_bytes())?;
        }
        say(&format!("clients need the token in {}", file.display()));
        Ok(Token::read(&file)?)
    }
}
