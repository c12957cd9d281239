//! Whether to believe a server's certificate, by libpq's rules.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::certificate::Certificate;
use super::revocation::RevocationLists;
use super::signatures::{ALGORITHMS, Offer, SUPPORTED_KEYS};

/// Bounds the work that a server's chain can cause.
const MAX_INTERMEDIATES: usize = 8;

#[derive(Debug)]
pub struct LibpqVerifier {
    /// With `None`, any certificate is accepted.
    pub roots: Option<Vec<CertificateDer<'static>>>,
    /// The name that the certificate must bear.
    pub host: Option<String>,
    pub offer: Offer,
    pub revocation_lists: Option<RevocationLists>,
}

impl LibpqVerifier {
    fn check_chain(
        &self,
        server: &CertificateDer,
        intermediates: &[CertificateDer],
        roots: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        let certificate = parse(server)?;
        if !certificate.is_valid_at(now) {
            return Err(Error::General(
                "the server's certificate has expired or is not valid yet".to_owned(),
            ));
        }
        if certificate.is_self_issued() && roots.contains(server) {
            return Ok(());
        }
        if certificate.is_version_1() {
            let trusted = self.leads_to_root(&certificate, intermediates, roots, now);
            return if trusted {
                Ok(())
            } else {
                Err(CertificateError::UnknownIssuer.into())
            };
        }
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(valid_now(roots, now).map(|(der, _)| der.clone()));
        let server = ParsedCertificate::try_from(server)?;
        verify_server_cert_signed_by_trust_anchor(
            &server,
            &store,
            intermediates,
            now,
            ALGORITHMS.all,
        )
    }

    /// Follows the issuers of a version 1 certificate, which rustls cannot read.
    fn leads_to_root(
        &self,
        server: &Certificate,
        intermediates: &[CertificateDer],
        roots: &[CertificateDer],
        now: UnixTime,
    ) -> bool {
        let intermediates: Vec<_> = valid_now(intermediates, now)
            .take(MAX_INTERMEDIATES)
            .collect();
        let mut subject = server;
        for below in 0..=intermediates.len() {
            let issued = |issuer: &Certificate| issuer.issued(subject);
            if valid_now(roots, now).any(|(_, root)| {
                (root.is_version_1() && root.is_self_issued() || root.may_issue(below))
                    && issued(&root)
            }) {
                return true;
            }
            match intermediates
                .iter()
                .find(|(_, issuer)| issuer.may_issue(below) && issued(issuer))
            {
                Some((_, issuer)) => subject = issuer,
                None => break,
            }
        }
        false
    }
}

/// Names the first signature of a chain that is of a kind that cannot be verified. Without this, the
/// error would blame the issuer.
fn unverifiable_link(
    server: &Certificate,
    intermediates: &[Certificate],
    roots: &[Certificate],
) -> Option<Error> {
    let mut subjects = std::iter::once(server)
        .chain(intermediates)
        .filter(|it| !it.is_self_issued());
    subjects.find_map(|subject| {
        let mut authorities = roots.iter().chain(intermediates);
        let issuer = authorities.find(|issuer| issuer.is_named_as_issuer_by(subject))?;
        if let Some(kind) = issuer.unsupported_key() {
            return Some(unsupported_key(
                &format!("the authority {}", issuer.name()),
                &kind,
            ));
        }
        Some(Error::General(format!(
            "the certificate of {} is signed with {}, which walsim's TLS library cannot verify",
            subject.name(),
            subject.unsupported_signature(issuer)?
        )))
    })
}

fn unsupported_key(owner: &str, kind: &str) -> Error {
    Error::General(format!(
        "the key of {owner} is {kind}, which walsim's TLS library cannot verify; it takes \
         {SUPPORTED_KEYS}"
    ))
}

/// Verifies the handshake's signature with any algorithm of its scheme.
fn check_handshake(
    message: &[u8],
    server: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let certificate = parse(server)?;
    let schemes = ALGORITHMS
        .mapping
        .iter()
        .filter(|(scheme, _)| *scheme == signed.scheme);
    let mut algorithms = schemes.flat_map(|(_, algorithms)| algorithms.iter());
    if algorithms.any(|&algorithm| certificate.signed(algorithm, message, signed.signature())) {
        Ok(HandshakeSignatureValid::assertion())
    } else {
        Err(CertificateError::BadSignature.into())
    }
}

fn parse<'a>(der: &'a CertificateDer) -> Result<Certificate<'a>, Error> {
    Certificate::parse(der).ok_or(CertificateError::BadEncoding.into())
}

fn valid_now<'a>(
    list: &'a [CertificateDer<'a>],
    now: UnixTime,
) -> impl Iterator<Item = (&'a CertificateDer<'a>, Certificate<'a>)> {
    list.iter().filter_map(move |der| {
        Some((
            der,
            Certificate::parse(der).filter(|it| it.is_valid_at(now))?,
        ))
    })
}

impl ServerCertVerifier for LibpqVerifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let certificate = parse(server)?;
        if let Some(kind) = certificate.unsupported_key() {
            return Err(unsupported_key("the server", &kind));
        }
        let Some(roots) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = |list| valid_now(list, now).map(|(_, parsed)| parsed);
        let sent: Vec<_> = parsed(intermediates).take(MAX_INTERMEDIATES).collect();
        let trusted: Vec<_> = parsed(roots).collect();
        self.check_chain(server, intermediates, roots, now)
            .map_err(|error| unverifiable_link(&certificate, &sent, &trusted).unwrap_or(error))?;
        if let Some(lists) = &self.revocation_lists {
            lists.check(&certificate, &sent, &trusted, now)?;
        }
        if let Some(host) = &self.host {
            // rustls checks an authority's name constraints against the alternative names only, so under
            // such an authority the common name cannot be trusted.
            let mut authorities = valid_now(intermediates, now).chain(valid_now(roots, now));
            let constrained = authorities.any(|(_, authority)| authority.constrains_names());
            if !(certificate.has_alternative_name(host)
                || !constrained && certificate.has_common_name(host))
            {
                return Err(Error::General(format!(
                    "the server's certificate is not for the name {host:?}"
                )));
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        check_handshake(message, server, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // rustls would try only the first label of an RSA-PSS key. For the schemes that it knows, it
        // also enforces what TLS 1.3 allows.
        if matches!(signed.scheme, SignatureScheme::Unknown(_)) {
            return check_handshake(message, server, signed);
        }
        let key = parse(server)?.key_info().into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &ALGORITHMS)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.offer.schemes()
    }
}
