//! A service that is not HTTP, keeps its own error type, and is retried once on a reset.
//!
//! `cargo run --example database`

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use stormbreak::{Blame, BuildError, Classifier, Dependency, Outcome, Rejection, context};
use tower::ServiceBuilder;

#[derive(Clone, Debug)]
enum Query {
    Balance,
    Withdraw,
    Audit,
}

#[derive(Debug)]
enum DbError {
    ConnectionReset,
    Rejected(Rejection),
}

impl From<Rejection> for DbError {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

/// A stand-in for a driver whose pooled connection can go stale.
async fn execute(query: Query, stale: Arc<AtomicBool>) -> Result<u64, DbError> {
    if stale.swap(false, Ordering::Relaxed) {
        return Err(DbError::ConnectionReset);
    }
    if let Query::Audit = query {
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
    Ok(1200)
}

#[tokio::main]
async fn main() -> Result<(), BuildError> {
    let ledger = Dependency::builder("ledger")
        .deadline(Duration::from_millis(200))
        .retry_once_on_reset()
        .build()?;
    let classifier = Classifier::new(|result: &Result<u64, DbError>| match result {
        Ok(_) => Outcome::success(),
        Err(DbError::ConnectionReset) => Outcome::reset(),
        Err(DbError::Rejected(_)) => Outcome::neutral().not_done(Blame::Dependency),
    })
    .safe_if(|query: &Query| !matches!(query, Query::Withdraw));

    let stale = Arc::new(AtomicBool::new(false));
    let database = ServiceBuilder::new()
        .layer(ledger.generic(classifier).keep_error())
        .service_fn(|query| execute(query, stale.clone()));

    for query in [Query::Balance, Query::Withdraw, Query::Audit] {
        stale.store(true, Ordering::Relaxed);
        let (result, report) = context::reported(database.send(query.clone())).await;
        match result {
            Ok(cents) => println!("{query:?}: {cents} cents, {report:?}"),
            Err(DbError::ConnectionReset) => println!("{query:?}: connection reset, {report:?}"),
            Err(DbError::Rejected(rejection)) => println!("{query:?}: {rejection}, {report:?}"),
        }
    }
    Ok(())
}
