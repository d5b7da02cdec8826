//! Accepts a listener's connections, up to a limit.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

/// On one listener. Further clients wait.
const MOST_CONNECTIONS: usize = 1024;

/// Serves each connection to a listening socket in a task of its own, which ends with the returned one.
pub fn accept_each<S: Clone + 'static, F: Future + 'static>(
    listener: OwnedFd,
    shared: S,
    serve: impl Fn(S, TcpStream) -> F + 'static,
) -> io::Result<impl Future<Output = ()> + 'static> {
    accept_until(std::future::pending(), listener, shared, serve)
}

/// The same, until `closing` is ready. Then the listener is closed, and its connections are served to their ends.
pub fn accept_until<S: Clone + 'static, F: Future + 'static>(
    closing: impl Future<Output = ()> + 'static,
    listener: OwnedFd,
    shared: S,
    serve: impl Fn(S, TcpStream) -> F + 'static,
) -> io::Result<impl Future<Output = ()> + 'static> {
    let listener = TcpListener::from_std(listener.into())?;
    Ok(async move {
        let mut connections = JoinSet::new();
        let accept_all = async {
            let permits = Arc::new(Semaphore::new(MOST_CONNECTIONS));
            while let Ok(permit) = permits.clone().acquire_owned().await {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        let _ = stream.set_nodelay(true);
                        let served = serve(shared.clone(), stream);
                        connections.spawn_local(async move {
                            served.await;
                            drop(permit);
                        });
                    }
                    // Most likely we are out of descriptors, until some connection ends.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
                while connections.try_join_next().is_some() {}
            }
        };
        tokio::select! {
            () = accept_all => {}
            () = closing => {}
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    })
}
