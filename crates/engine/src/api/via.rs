//! A client whose connections are dialled by an SSH host. TLS still ends here.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use joinctl_reach::{Connector, HostOverrides, Stream, Target};
use kube::client::ConfigExt;
use tower::{BoxError, ServiceBuilder};

#[derive(Clone)]
pub struct ApiVia {
    pub connector: Arc<Connector>,
    pub target: Target,
    pub overrides: HostOverrides,
}

/// Where sshd forbids forwarding, each open connection takes one of its few sessions.
const MAX_IDLE_CONNECTIONS: usize = 3;

pub fn client(config: kube::Config, via: ApiVia) -> kube::Result<kube::Client> {
    let dial = tower::service_fn(move |uri: http::Uri| Box::pin(dial(via.clone(), uri)));
    let client = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
        .build::<_, kube::client::Body>(config.rustls_https_connector_with_connector(dial)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(client);
    Ok(kube::Client::new(service, config.default_namespace))
}

impl ApiVia {
    pub(super) async fn dial(&self, name: &str, port: u16) -> Result<Stream, String> {
        self.connector.dial_from(&self.target, &self.overrides, name, port).await
    }
}

async fn dial(via: ApiVia, uri: http::Uri) -> io::Result<SshConnection> {
    let name = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let stream = via.dial(name, uri.port_u16().unwrap_or(443)).await.map_err(io::Error::other)?;
    Ok(SshConnection(TokioIo::new(stream)))
}

struct SshConnection(TokioIo<Stream>);

impl Connection for SshConnection {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for SshConnection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl Write for SshConnection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
