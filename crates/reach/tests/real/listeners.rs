//! Test servers on loopback.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use joinctl_reach::Stream;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

pub async fn serve<F: Future<Output: Send> + Send + 'static>(
    each: impl Fn(TcpStream) -> F + Send + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            tokio::spawn(each(socket));
        }
    });
    address
}

pub async fn echo() -> SocketAddr {
    serve(|mut socket| async move {
        let (mut read, mut write) = socket.split();
        tokio::io::copy(&mut read, &mut write).await
    })
    .await
}

#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    Close,
    StayOpen,
}

/// A server that sends `words` to each client.
pub async fn sending(words: impl Into<Vec<u8>>, then: Then) -> SocketAddr {
    let words = Arc::new(words.into());
    serve(move |mut socket| {
        let words = words.clone();
        async move {
            socket.write_all(&words).await?;
            if then == Then::Close {
                socket.shutdown().await?;
            }
            tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
        }
    })
    .await
}

/// A port whose SYNs are dropped, because its accept queue is full.
pub async fn filtered() -> (SocketAddr, impl Sized) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let listener = socket.listen(0).unwrap();
    let address = listener.local_addr().unwrap();
    let fillers: Vec<_> =
        (0..8).map_while(|_| std::net::TcpStream::connect_timeout(&address, Duration::from_millis(300)).ok()).collect();
    (address, (listener, fillers))
}

/// Passes bytes on to `to`. Once `cut` is set, or a read is larger than `largest`, that direction goes silent.
pub async fn lossy(to: SocketAddr, largest: usize, cut: Arc<AtomicBool>) -> SocketAddr {
    serve(move |client| {
        let cut = cut.clone();
        async move {
            let pass = async |mut from: tokio::net::tcp::OwnedReadHalf, mut to: tokio::net::tcp::OwnedWriteHalf| {
                let mut bytes = vec![0; 1 << 16];
                while let Ok(count @ 1..) = from.read(&mut bytes).await {
                    if count > largest || cut.load(Ordering::SeqCst) {
                        std::future::pending::<()>().await;
                    }
                    let _ = to.write_all(&bytes[..count]).await;
                }
            };
            let (client, server) = (client.into_split(), TcpStream::connect(to).await.unwrap().into_split());
            tokio::join!(pass(client.0, server.1), pass(server.0, client.1));
        }
    })
    .await
}

pub async fn read_head(from: &mut (impl AsyncRead + Unpin)) -> std::io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(from.read_u8().await?);
    }
    Ok(String::from_utf8_lossy(&head).into_owned())
}

/// Every byte value must come back unchanged.
pub async fn assert_echoes(stream: Stream, size: usize) {
    let sent: Vec<u8> = (0..=255).cycle().take(size).collect();
    let (mut got, (mut read, mut write)) = (vec![0; size], tokio::io::split(stream));
    tokio::try_join!(write.write_all(&sent), read.read_exact(&mut got)).unwrap();
    assert!(sent == got);
}
