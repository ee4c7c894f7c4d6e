//! Checks that Redis keeps every record until it expires. Each policy but `noeviction` can evict one,
//! including the `volatile-` policies, since every record has an expiry.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use redis::aio::ConnectionLike;
use redis::{Cmd, ErrorKind, InfoDict, RedisResult, Value, from_redis_value};

/// How long Redis may take to report its policy.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Fails if the server, or any primary of a cluster, may evict records.
pub(super) async fn rule_out(connection: &mut impl ConnectionLike) -> RedisResult<()> {
    let policies = tokio::time::timeout(TIMEOUT, policies(connection)).await;
    let policies = policies.map_err(io::Error::from)??;
    if policies.is_empty() {
        tracing::warn!(
            "Redis does not report its maxmemory-policy; make sure that it is noeviction"
        );
    }
    let Some(policy) = policies.iter().find(|policy| *policy != "noeviction") else {
        return Ok(());
    };
    let advice = format!(
        "maxmemory-policy is {policy}; set it to noeviction, or accept the risk with \
         RedisStore::builder().allow_eviction()"
    );
    let problem = "Redis may evict dedupe records, which lets a request run twice";
    Err((ErrorKind::InvalidClientConfig, problem, advice).into())
}

/// Asks with `INFO` first, because hosted services often forbid `CONFIG`.
async fn policies(connection: &mut impl ConnectionLike) -> RedisResult<Vec<String>> {
    let reports = match ask(connection, redis::cmd("INFO").arg("memory")).await? {
        Value::Map(by_node) => by_node.into_iter().map(|(_, report)| report).collect(),
        report => vec![report],
    };
    let policy = |report| from_redis_value::<InfoDict>(report).ok()?.get("maxmemory_policy");
    let policies: Vec<String> = reports.into_iter().filter_map(policy).collect();
    if !policies.is_empty() {
        return Ok(policies);
    }
    let setting = ask(connection, redis::cmd("CONFIG").arg(&["GET", "maxmemory-policy"])).await?;
    let setting: HashMap<String, String> = from_redis_value(setting).unwrap_or_default();
    Ok(setting.into_values().collect())
}

/// The answer is nil if the command is unknown or forbidden.
async fn ask(connection: &mut impl ConnectionLike, command: &Cmd) -> RedisResult<Value> {
    match command.query_async(connection).await {
        Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => Ok(Value::Nil),
        answer => answer,
    }
}
