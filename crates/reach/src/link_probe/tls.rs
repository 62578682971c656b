//! A TLS handshake that accepts any certificate, so that the chain can be verified afterwards.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, ready};

use joinctl_model::facts::link_probe::StreamFailure;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::TlsConnector;

use super::timeouts::{IDLE_TIMEOUT, stream_failure, with_timeouts};
use crate::Stream;
use crate::util::excerpt;

pub type Chain = Vec<CertificateDer<'static>>;

/// ring is deprecated for its lack of post-quantum key shares. Those would make the ClientHello too large to pass an
/// MTU black hole, and a probe has no secret to protect.
#[allow(deprecated)]
pub static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

/// Checks only that the server holds the key of the certificate that it shows.
#[derive(Debug)]
struct DeferredVerifier;

impl ServerCertVerifier for DeferredVerifier {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signed, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signed, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

pub async fn handshake(stream: Stream, host: &str) -> Result<(Stream, Chain), StreamFailure> {
    let name = ServerName::try_from(host.to_owned()).map_err(|error| StreamFailure::Rejected(error.to_string()))?;
    let config = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| StreamFailure::Rejected(error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(DeferredVerifier))
        .with_no_client_auth();
    let stats = stream.stats.clone();
    let before = stats.received();
    let connect =
        TlsConnector::from(Arc::new(config)).connect(name, Recorder { stream, first: Vec::new() }).into_fallible();
    match with_timeouts(&stats, IDLE_TIMEOUT, connect).await {
        Err(_) => Err(StreamFailure::Stalled { received: stats.received().saturating_sub(before) }),
        // A TLS record starts with its type, 20 to 23.
        Ok(Err((_, recorder))) if recorder.first.first().is_some_and(|byte| !(20..=23).contains(byte)) => {
            Err(StreamFailure::OtherProtocol(excerpt(
                recorder.first.split(|byte| *byte == b'\n').next().unwrap_or_default(),
            )))
        }
        Ok(Err((error, _))) => Err(stream_failure(&error)),
        Ok(Ok(secured)) => {
            let chain = secured.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
            Ok((Stream::new(secured), chain))
        }
    }
}

/// Keeps the first bytes that arrive, to show what answered when it was not TLS.
struct Recorder {
    stream: Stream,
    first: Vec<u8>,
}

impl AsyncRead for Recorder {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        let room = 80usize.saturating_sub(self.first.len());
        self.first.extend(buf.filled().iter().skip(before).take(room));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Recorder {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
