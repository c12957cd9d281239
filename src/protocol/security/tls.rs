//! TLS settings for a client, as libpq would choose them.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustls::client::ResolvesClientCert;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    AlertDescription, ClientConfig, ClientConnection, Error, PeerMisbehaved, SignatureScheme,
};

use super::certificate::Certificate;
use super::revocation::RevocationLists;
pub use super::signatures::Offer;
use super::signatures::SUPPORTED_KEYS;
use super::trust::LibpqVerifier;
use crate::protocol::conninfo::{ConnInfo, SslCertMode, SslMode, Target, TlsOptions, TlsVersion};
use crate::values::failure::{Context, Failure, Result};

pub(super) const ALPN: &[u8] = b"postgresql";
const SYSTEM_ROOTS: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
];

/// What it takes to start TLS with one server.
pub struct TlsClient {
    pub config: Arc<ClientConfig>,
    pub server_name: ServerName<'static>,
    /// Set once the server has asked for the client's certificate, and got it.
    pub sent_certificate: Arc<OnceLock<()>>,
}

#[derive(Debug)]
struct ClientCertificate {
    identity: Arc<SingleCertAndKey>,
    sent: Arc<OnceLock<()>>,
}

impl ResolvesClientCert for ClientCertificate {
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.sent.get_or_init(|| ());
        self.identity.resolve(issuers, schemes)
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// The chain is checked whenever there is a root certificate, and the name under `verify-full`.
pub fn client(info: &ConnInfo, target: &Target, offer: Offer) -> Result<TlsClient> {
    let host = match target {
        Target::Tcp { host, .. } => host,
        Target::Unix(_) => "localhost",
    };
    let (options, roots) = (&info.tls, roots(info)?);
    if roots.is_none() && (options.crl.is_some() || options.crl_directory.is_some()) {
        return Err(Failure::input(
            "a revocation list cannot be checked without a root certificate; give sslrootcert",
        ));
    }
    let verifier = LibpqVerifier {
        revocation_lists: if roots.is_some() {
            RevocationLists::read(options)?
        } else {
            None
        },
        roots,
        offer,
        host: (info.ssl_mode == SslMode::VerifyFull).then(|| host.to_owned()),
    };
    let known = [(TlsVersion::V1_3, &TLS13), (TlsVersion::V1_2, &TLS12)];
    let allowed = known
        .into_iter()
        .filter(|(name, _)| options.versions.contains(name));
    let versions: Vec<_> = allowed.map(|(_, version)| version).collect();
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&versions)
        .or_fail("cannot set up TLS")?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let sent_certificate = Arc::default();
    let mut config = match client_identity(options)? {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(ClientCertificate {
            identity,
            sent: Arc::clone(&sent_certificate),
        })),
        None => builder.with_no_client_auth(),
    };
    config.enable_sni = options.sends_server_name;
    config.alpn_protocols = vec![ALPN.to_vec()];
    // This name is only sent to the server (SNI), never checked. rustls sends none for an address.
    let server_name = ServerName::try_from(host.to_owned()).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    Ok(TlsClient {
        config: Arc::new(config),
        server_name,
        sent_certificate,
    })
}

/// Says why a handshake failed, where the words of rustls would not tell a user.
pub fn explain(error: &Error) -> String {
    match error {
        Error::General(cause) => cause.clone(),
        Error::AlertReceived(AlertDescription::HandshakeFailure) => format!(
            "the server has no cipher, ECDH curve or kind of key in common with walsim, which \
             takes {SUPPORTED_KEYS}"
        ),
        Error::AlertReceived(AlertDescription::ProtocolVersion) => {
            "the server takes none of the TLS versions that were offered".to_owned()
        }
        Error::PeerMisbehaved(PeerMisbehaved::SignedKxWithWrongAlgorithm) => {
            "the server's signature does not suit TLS 1.2 in walsim's TLS library; an RSA-PSS key \
             needs TLS 1.3"
                .to_owned()
        }
        _ => error.to_string(),
    }
}

/// What SCRAM binds to: the `tls-server-end-point` hash of the server's certificate.
pub fn channel_binding(connection: &ClientConnection) -> Option<Vec<u8>> {
    Certificate::end_point_hash(connection.peer_certificates()?.first()?)
}

#[allow(
    deprecated,
    reason = "it only lacks post-quantum key exchange, which no PostgreSQL server demands"
)]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn roots(info: &ConnInfo) -> Result<Option<Vec<CertificateDer<'static>>>> {
    let files = &info.tls;
    let must_verify = matches!(info.ssl_mode, SslMode::VerifyCa | SslMode::VerifyFull);
    let path = match &files.root_cert {
        Some(path) if path == Path::new("system") => std::env::var_os("SSL_CERT_FILE")
            .map(PathBuf::from)
            .or_else(|| {
                SYSTEM_ROOTS
                    .iter()
                    .map(PathBuf::from)
                    .find(|path| path.exists())
            }),
        Some(path) => (must_verify || path.exists()).then(|| path.clone()),
        None => files.default_file("root.crt"),
    };
    match path {
        Some(path) => read_certificates(&path).map(Some),
        None if must_verify => Err(Failure::input(format_args!(
            "sslmode={} needs a root certificate: add sslrootcert=FILE, or create \
             ~/.postgresql/root.crt",
            info.ssl_mode
        ))),
        None => Ok(None),
    }
}

fn client_identity(files: &TlsOptions) -> Result<Option<Arc<SingleCertAndKey>>> {
    if files.cert_mode == SslCertMode::Disable {
        return Ok(None);
    }
    let Some(certificate) = files
        .cert
        .clone()
        .or_else(|| files.default_file("postgresql.crt"))
    else {
        return Ok(None);
    };
    let key = files
        .key
        .clone()
        .or_else(|| files.default_file("postgresql.key"));
    let key =
        key.ok_or_else(|| Failure::input("a client certificate needs its key: add sslkey=FILE"))?;
    let metadata = fs::metadata(&key).or_refuse(format_args!("cannot read {}", key.display()))?;
    // A key that root owns may be shared with a group.
    let forbidden = if metadata.uid() == 0 { 0o037 } else { 0o077 };
    if metadata.mode() & forbidden != 0 {
        return Err(Failure::input(format_args!(
            "others have access to {}; chmod 600 it",
            key.display()
        )));
    }
    let identity = identity(read_certificates(&certificate)?, read_key(&key)?);
    identity
        .map(Some)
        .map_err(|failure| failure.within(key.display()))
}

pub(super) fn identity(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer,
) -> Result<Arc<SingleCertAndKey>> {
    let key = ring::sign::any_supported_type(&key).or_refuse("cannot use the key")?;
    let certified = chain
        .first()
        .and_then(|der| Certificate::parse(der))
        .map(|first| first.key_info());
    if key
        .public_key()
        .is_some_and(|public| Some(&*public) != certified)
    {
        return Err(Failure::input("the key does not belong to the certificate"));
    }
    Ok(Arc::new(CertifiedKey::new(chain, key).into()))
}

pub(super) fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let list: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .or_refuse(format_args!(
            "cannot read the certificate {}",
            path.display()
        ))?;
    if list.is_empty() {
        return Err(Failure::input(format_args!(
            "{} holds no certificate in PEM form",
            path.display()
        )));
    }
    Ok(list)
}

pub(super) fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let pem = fs::read(path).or_refuse(format_args!("cannot read the key {}", path.display()))?;
    // The parser's own error may quote the file.
    PrivateKeyDer::from_pem_slice(&pem).map_err(|_| {
        Failure::input(format_args!(
            "{} holds no unencrypted key in PEM form; `openssl pkey` can decrypt a copy",
            path.display()
        ))
    })
}
