//! TLS that trusts `sslrootcert` and nothing else, as in libpq.
//!
//! sqlx adds that file to the system's roots, and takes no TLS settings of ours. So it talks in plain text to a relay
//! inside this process, and the relay makes the connection.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, copy_bidirectional, sink};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{self, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::membership::TICK;
use crate::{Result, StoreError};

/// The message that asks a server to begin TLS: its length, and a number that stands for the request.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
/// The SQLSTATEs of a server that cannot be reached, and of one that cannot be trusted.
const UNREACHABLE: &str = "08001";
const UNTRUSTED: &str = "28000";

type Failure = Box<dyn std::error::Error>;

/// The files that the URL or the environment names.
#[derive(Clone)]
pub(super) struct Certificates {
    pub(super) root: PathBuf,
    pub(super) client: Option<PathBuf>,
    pub(super) client_key: Option<PathBuf>,
}

/// A local socket that forwards to the database over TLS. It stops when dropped.
pub(super) struct Relay {
    /// The options with which sqlx reaches the database through the relay.
    pub(super) connect: PgConnectOptions,
    _running: DropGuard,
}

struct Server {
    address: (String, u16),
    name: ServerName<'static>,
    tls: TlsConnector,
}

impl Relay {
    /// Starts the relay on a thread of its own, so that no tool can delay the renewal of a lease.
    pub(super) fn start(direct: &PgConnectOptions, certificates: &Certificates) -> Result<Self> {
        let start = || -> Result<Self, Failure> {
            let server = Arc::new(Server::new(direct, certificates)?);
            // An abstract socket (hence the `\0` below) needs no folder and leaves no file.
            let name = format!("relane-tls-{:x}", RandomState::new().hash_one(0));
            let address = SocketAddr::from_abstract_name(format!("{name}/.s.PGSQL.{}", direct.get_port()))?;
            let listener = std::os::unix::net::UnixListener::bind_addr(&address)?;
            listener.set_nonblocking(true)?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let running = CancellationToken::new();
            let relaying = running.clone().run_until_cancelled_owned(server.accept(listener));
            std::thread::Builder::new()
                .name("relane-tls".into())
                .spawn(move || runtime.block_on(relaying))?;
            let connect = direct.clone().socket(format!("\0{name}")).ssl_mode(PgSslMode::Disable);
            Ok(Self { connect, _running: running.drop_guard() })
        };
        start().map_err(|error| StoreError::Failed(format!("TLS cannot be set up: {error}")))
    }
}

impl Server {
    fn new(direct: &PgConnectOptions, certificates: &Certificates) -> Result<Self, Failure> {
        let host = direct.get_host().trim_matches(['[', ']']).to_owned();
        let address = std::env::var("PGHOSTADDR").ok().filter(|address| !address.is_empty());
        let checks_name = matches!(direct.get_ssl_mode(), PgSslMode::VerifyFull);
        Ok(Self {
            address: (address.unwrap_or(host.clone()), direct.get_port()),
            name: host.try_into()?,
            tls: Arc::new(certificates.config(checks_name)?).into(),
        })
    }

    async fn accept(self: Arc<Self>, listener: std::os::unix::net::UnixListener) -> io::Result<()> {
        let (listener, ours) = (UnixListener::from_std(listener)?, std::process::id().cast_signed());
        loop {
            match listener.accept().await {
                // Accept only our own process: anyone can reach an abstract socket, and would get to use our client
                // certificate.
                Ok((client, _)) if client.peer_cred().is_ok_and(|peer| peer.pid() == Some(ours)) => {
                    tokio::spawn(self.clone().relay(client));
                }
                Ok(_) => {}
                Err(_out_of_descriptors) => tokio::time::sleep(TICK).await,
            }
        }
    }

    async fn relay(self: Arc<Self>, mut client: UnixStream) -> io::Result<()> {
        match self.connect().await {
            Ok(mut server) => copy_bidirectional(&mut client, &mut server).await.map(drop),
            Err(error) => {
                client.write_all(&error_response(&error)).await?;
                // Drain the client's startup message, since closing with it unread could lose the error.
                copy(&mut client, &mut sink()).await.map(drop)
            }
        }
    }

    async fn connect(&self) -> io::Result<TlsStream<TcpStream>> {
        let mut stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        stream.write_all(&SSL_REQUEST).await?;
        if stream.read_u8().await? != b'S' {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the server does not support TLS"));
        }
        self.tls.connect(self.name.clone(), stream).await
    }
}

/// Encodes `error` as a PostgreSQL error message, so that sqlx reports it.
fn error_response(error: &io::Error) -> Vec<u8> {
    let state = if error.kind() == io::ErrorKind::InvalidData { UNTRUSTED } else { UNREACHABLE };
    let fields = format!("SFATAL\0VFATAL\0C{state}\0Mno TLS connection: {error}\0\0");
    [b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields.as_bytes()].concat()
}

impl Certificates {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is far lighter to build")]
    fn config(&self, checks_name: bool) -> Result<ClientConfig, Failure> {
        let (provider, mut roots) = (Arc::new(ring::default_provider()), RootCertStore::empty());
        read_certificates(&self.root)?.into_iter().try_for_each(|root| roots.add(root))?;
        let roots = Arc::new(roots);
        let full = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
        let verifier: Arc<dyn ServerCertVerifier> =
            if checks_name { full } else { Arc::new(AnyName { full, roots, provider: provider.clone() }) };
        let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let config = config.dangerous().with_custom_certificate_verifier(verifier);
        match (&self.client, &self.client_key) {
            (None, None) => Ok(config.with_no_client_auth()),
            (Some(chain), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .map_err(|error| format!("{}: {error}", key.display()))?;
                Ok(config.with_client_auth_cert(read_certificates(chain)?, key)?)
            }
            _ => Err("sslcert and sslkey must be given together".into()),
        }
    }
}

fn read_certificates(file: &PathBuf) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => {
            Err(format!("{} holds no certificate", file.display()))
        }
        read => read.map_err(|error| format!("{}: {error}", file.display())),
    }
}

/// For `verify-ca`, which checks who signed the certificate, and not whom it names.
#[derive(Debug)]
struct AnyName {
    full: Arc<WebPkiServerVerifier>,
    roots: Arc<RootCertStore>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let (certificate, algorithms) =
            (ParsedCertificate::try_from(certificate)?, self.provider.signature_verification_algorithms.all);
        verify_server_cert_signed_by_trust_anchor(&certificate, &self.roots, intermediates, now, algorithms)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.full.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.full.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.full.supported_verify_schemes()
    }
}
