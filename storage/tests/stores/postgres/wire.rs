//! A relay to the database, which can lose a commit's request or its answer, or fall silent.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// What is lost is the next message that holds this.
pub const DOOMED: &str = "the value whose message is lost";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Trouble {
    #[default]
    None,
    LoseRequest,
    LoseAnswer,
    /// Nothing gets through, and no connection is closed.
    Silence,
}

#[derive(Clone)]
pub struct Wire {
    pub url: String,
    trouble: Arc<Mutex<Trouble>>,
}

impl Wire {
    pub async fn to(database: &str) -> Self {
        let (mut url, listener) =
            (url::Url::parse(database).unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let address = url.socket_addrs(|| Some(5432)).unwrap()[0];
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.query_pairs_mut().append_pair("sslmode", "disable");
        let wire = Self { url: url.into(), trouble: Arc::default() };
        let relay = wire.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay.clone().relay(client, TcpStream::connect(address).await.unwrap()));
            }
        });
        wire
    }

    /// Gives the trouble that was still to come.
    pub fn set(&self, trouble: Trouble) -> Trouble {
        std::mem::replace(&mut self.trouble.lock().unwrap(), trouble)
    }

    async fn relay(self, mut client: TcpStream, mut server: TcpStream) -> std::io::Result<()> {
        let (mut request, mut answer) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        loop {
            let (bytes, is_request) = tokio::select! {
                read = client.read(&mut request) => (&request[..read?], true),
                read = server.read(&mut answer) => (&answer[..read?], false),
            };
            let is_doomed =
                is_request && bytes.windows(DOOMED.len()).any(|window| window == DOOMED.as_bytes());
            let trouble = if is_doomed { self.set(Trouble::None) } else { *self.trouble.lock().unwrap() };
            match trouble {
                _ if bytes.is_empty() => return Ok(()),
                Trouble::Silence => {}
                Trouble::LoseRequest if is_doomed => return Ok(()),
                Trouble::LoseAnswer if is_doomed => {
                    server.write_all(bytes).await?;
                    return server.readable().await;
                }
                _ if is_request => server.write_all(bytes).await?,
                _ => client.write_all(bytes).await?,
            }
        }
    }
}
