use std::sync::Arc;

/// Something that has happened to one replica, for [`on_change`](crate::ReplicasBuilder::on_change).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicaChange {
    pub(crate) replica: Arc<str>,
    pub(crate) tier: usize,
    pub(crate) kind: ChangeKind,
}

impl ReplicaChange {
    /// The replica's name, which is the text of its address.
    pub fn replica(&self) -> &str {
        &self.replica
    }

    /// 0 for the first tier, 1 for the first fallback, and so on.
    pub fn tier(&self) -> usize {
        self.tier
    }

    /// What has happened.
    pub fn kind(&self) -> ChangeKind {
        self.kind
    }
}

/// What has happened to a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChangeKind {
    /// Its source has begun to list it. The replicas that a set starts with are not announced.
    Added,
    /// Its source no longer lists it. It finishes the attempts that it has.
    Removed,
    /// It is avoided, because it fails more than the others.
    Resting,
    /// It is avoided for one route.
    RouteResting,
    /// A rest has ended.
    Returned,
    /// It kept failing, so it has been given a new client, with new connections.
    Reconnected,
}

impl ChangeKind {
    /// The name in metrics and logs, such as `route_resting`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Removed => "removed",
            Self::Resting => "resting",
            Self::RouteResting => "route_resting",
            Self::Returned => "returned",
            Self::Reconnected => "reconnected",
        }
    }
}
