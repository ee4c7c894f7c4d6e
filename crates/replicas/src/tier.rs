//! Where replicas come from.

use std::collections::HashSet;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::stream::{BoxStream, Stream, StreamExt};
use stormbreak_core::BoxError;
use tokio::runtime::Handle;

use crate::Dns;

/// An old list and a new one that has nothing in common with it must both fit in a tier's ids.
const MAX_REPLICAS: usize = stormbreak_core::ReplicaId::MAX_IN_TIER / 2;

/// A replica that has been listed.
pub(crate) struct Target<S> {
    pub(crate) name: Arc<str>,
    pub(crate) connect: Box<dyn Fn() -> Result<S, BoxError> + Send + Sync>,
}

/// A list that is not empty and has no name twice, or why there is none.
pub(crate) type Listing<S> = Result<Vec<Target<S>>, BoxError>;

/// Replicas that are equally good, and the way to make a client for each.
///
/// Each constructor takes a function `connect`, which makes the client for one address. It must not
/// block, so have it make a client that connects on first use. It is called again when a replica's
/// connections are to be replaced, so each call should give a client with a pool of its own.
///
/// An address can be anything that has a `Display`. That text identifies the replica and names it in
/// logs and metrics, so it must hold no password. A tier has at most 4,095 replicas.
pub struct Tier<S> {
    pub(crate) first: Listing<S>,
    /// The later lists, and the runtime on which to wait for them.
    pub(crate) later: Option<(BoxStream<'static, Listing<S>>, Handle)>,
}

impl<S: 'static> Tier<S> {
    /// Replicas that never change. With no address, building the set fails.
    pub fn fixed<A: Display + Send + Sync + 'static>(
        addresses: impl IntoIterator<Item = A>,
        connect: impl Fn(&A) -> Result<S, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { first: list(addresses, &Arc::new(connect)), later: None }
    }

    /// The addresses of a name, such as `"orders.internal:8080"`, which is looked up every 5 seconds.
    /// Pass a [`Dns`] to change how.
    ///
    /// This waits for the first lookup. If that fails or finds nothing, building the set fails. After
    /// a later lookup that does, the set keeps the replicas that it has and logs a warning.
    pub async fn dns(
        name: impl Into<Dns>,
        connect: impl Fn(&SocketAddr) -> Result<S, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self::from_stream(name.into().lookups(), connect).await
    }

    /// Replicas from your own service discovery. Each item of `lists` is the whole list.
    ///
    /// This waits for the first item. If that is an error or is empty, building the set fails. A later
    /// one that is leaves the set as it was, and so does the end of the stream. A task reads the stream
    /// until the set and all of its clones have been dropped.
    pub async fn from_stream<A: Display + Send + Sync + 'static, E: Into<BoxError>>(
        lists: impl Stream<Item = Result<Vec<A>, E>> + Send + 'static,
        connect: impl Fn(&A) -> Result<S, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let connect = Arc::new(connect);
        let mut later = lists.map(move |it| list(it.map_err(Into::into)?, &connect)).fuse().boxed();
        let first = later.next().await.unwrap_or_else(|| Err("the stream has ended".into()));
        match Handle::try_current() {
            Ok(runtime) => Self { first, later: Some((later, runtime)) },
            Err(error) => Self { first: Err(error.into()), later: None },
        }
    }
}

fn list<A: Display + Send + Sync + 'static, S>(
    addresses: impl IntoIterator<Item = A>,
    connect: &Arc<impl Fn(&A) -> Result<S, BoxError> + Send + Sync + 'static>,
) -> Listing<S> {
    let (mut targets, mut names) = (Vec::new(), HashSet::new());
    for address in addresses {
        let (name, connect) = (Arc::<str>::from(address.to_string()), connect.clone());
        if names.insert(name.clone()) {
            targets.push(Target { name, connect: Box::new(move || connect(&address)) });
        }
        if targets.len() > MAX_REPLICAS {
            return Err(format!("the list has more than {MAX_REPLICAS} addresses").into());
        }
    }
    if targets.is_empty() { Err("the list has no address".into()) } else { Ok(targets) }
}

stormbreak_core::opaque_debug!(Tier<S>);
