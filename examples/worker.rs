//! A Redis Streams consumer that posts each message's `body` to a URL, behind `RedeliveryLayer`.
//!
//! `cargo run --example worker -- --redis redis://127.0.0.1 --upstream http://127.0.0.1:8080/charges`
//!
//! Streams cannot delay a message, so a sorted set records when each pending message is due again.
//! That is the end of its lease while it is being handled, and the end of its delay after a failure.
//! It needs Redis 7.
//!
//! That set is the stream's name with `:due` added, and goes by Redis's clock. While its breaker is not
//! closed, the worker takes one message a second. It exits if it loses its connection to Redis, and it
//! never trims the stream.

use std::collections::HashMap;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{Request, Response, Uri};
use clap::Parser;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisResult, Script};
use stormbreak::http::Http;
use stormbreak::redelivery::{Action, Delivery};
use stormbreak::{
    Blame, BoxError, BreakerState, Classifier, Classify, Dependency, Outcome, RedeliveryLayer,
    RetryBudget,
};
use tower::{Service, ServiceBuilder, ServiceExt};
use uuid::Uuid;

/// Acknowledges each message of a stream, or parks it in STREAM:parked.
#[derive(Parser)]
struct Args {
    /// The server, as redis://HOST:PORT.
    #[arg(long)]
    redis: String,
    /// Its entries have a field `body`, which holds JSON.
    #[arg(long, default_value = "jobs")]
    stream: String,
    /// Where bodies are posted, as http://HOST:PORT/PATH.
    #[arg(long)]
    upstream: Uri,
    /// The longest first delay. The hold and the budget's window are ten times this.
    #[arg(long, default_value_t = 1_000)]
    base_ms: u32,
    /// How long a message stays with a worker that has died. A call gets half of this.
    #[arg(long, default_value_t = 20_000)]
    lease_ms: u32,
}

#[derive(Clone)]
struct Message {
    id: String,
    body: Bytes,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let args = Args::parse();
    if args.upstream.scheme_str() != Some("http") {
        return Err("--upstream must start with http://".into());
    }
    let base = Duration::from_millis(args.base_ms.into());
    let lease = Duration::from_millis(args.lease_ms.into());

    let upstream =
        Dependency::builder("upstream").deadline(lease / 2).idempotency_keys().build()?;
    let hyper = Client::builder(TokioExecutor::new()).build_http();
    let client = ServiceBuilder::new().layer(upstream.http()).service(hyper);
    let handler = async |message: Message| {
        serde_json::from_slice::<serde::de::IgnoredAny>(&message.body)?;
        // Every delivery of a message carries the same key.
        let key = Uuid::new_v5(&Uuid::nil(), format!("{}:{}", args.stream, message.id).as_bytes());
        let request = Request::post(&args.upstream)
            .header("content-type", "application/json")
            .header("idempotency-key", key.to_string())
            .body(Body::from(message.body))?;
        Ok::<_, BoxError>(client.send(request).await?)
    };

    let http = Http::new();
    let classifier = Classifier::new(|result: &Result<Response<_>, BoxError>| match result {
        Err(error) if error.is::<serde_json::Error>() => {
            Outcome::neutral().not_done(Blame::Request)
        }
        _ => http.classify(result),
    });
    let budget = RetryBudget::builder().window(base * 10).build()?;
    let layer = RedeliveryLayer::builder(budget, classifier).base(base).hold(base * 10).build()?;
    let mut consumer = ServiceBuilder::new().layer(layer).service_fn(&handler);

    let mut queue = Queue::open(&args.redis, &args.stream).await?;
    let mut last_failed = false;
    loop {
        // Until the breaker closes, most messages would only be put back. One a second is the probe.
        if upstream.breaker().state() != BreakerState::Closed {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        // After a failure, only a new message can show whether the upstream or the message is at fault.
        let Some((message, count)) = queue.take(lease, last_failed).await? else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let delivery = Delivery::new(message.clone(), count);
        let decision = consumer.ready().await?.call(delivery).await?;
        last_failed = decision.action() != Action::Acknowledge;
        queue.settle(&message, decision.action()).await?;
    }
}

/// Takes a message that is due or a new one, and Redis counts the delivery. A due message goes
/// first, unless the second argument is 1.
const TAKE: &str = "
    local time = redis.call('TIME')
    local now = time[1] * 1000 + time[2] / 1000
    local function take_due()
        local id = redis.call('ZRANGE', KEYS[2], '-inf', now, 'BYSCORE', 'LIMIT', 0, 1)[1]
        if not id then return false end
        redis.call('ZREM', KEYS[2], id)
        return redis.call('XCLAIM', KEYS[1], 'workers', 'worker', 0, id)[1]
    end
    local function take_new()
        local new = redis.call('XREADGROUP', 'GROUP', 'workers', 'worker', 'COUNT', 1, 'STREAMS', KEYS[1], '>')
        return new and new[1][2][1]
    end
    local entry = ARGV[2] == '1' and take_new() or take_due() or take_new()
    if not entry then return false end
    redis.call('ZADD', KEYS[2], now + ARGV[1], entry[1])
    local count = redis.call('XPENDING', KEYS[1], 'workers', entry[1], entry[1], 1)[1][4]
    return { entry[1], entry[2], count }";

/// Sets a message's delivery count and when it is due.
const DELAY: &str = "
    local time = redis.call('TIME')
    redis.call('XCLAIM', KEYS[1], 'workers', 'worker', 0, ARGV[1], 'RETRYCOUNT', ARGV[2], 'JUSTID')
    redis.call('ZADD', KEYS[2], 'XX', time[1] * 1000 + time[2] / 1000 + ARGV[3], ARGV[1])";

/// Parks a message if a reason is given, and acknowledges it. Unlike MULTI, a script stops at the
/// first error, so a message that could not be parked is not lost.
const FINISH: &str = "
    if ARGV[3] then redis.call('XADD', KEYS[3], '*', 'id', ARGV[1], 'body', ARGV[2], 'reason', ARGV[3]) end
    redis.call('XACK', KEYS[1], 'workers', ARGV[1])
    redis.call('ZREM', KEYS[2], ARGV[1])";

struct Queue {
    redis: MultiplexedConnection,
    stream: String,
    due: String,
}

impl Queue {
    async fn open(url: &str, stream: &str) -> RedisResult<Self> {
        let config =
            AsyncConnectionConfig::new().set_response_timeout(Some(Duration::from_secs(10)));
        let client = redis::Client::open(url)?;
        let mut redis = client.get_multiplexed_async_connection_with_config(&config).await?;
        let mut create = redis::cmd("XGROUP");
        match create
            .arg(&["CREATE", stream, "workers", "0", "MKSTREAM"])
            .exec_async(&mut redis)
            .await
        {
            Err(error) if error.code() != Some("BUSYGROUP") => Err(error),
            _ => Ok(Self { redis, stream: stream.into(), due: format!("{stream}:due") }),
        }
    }

    async fn take(
        &mut self,
        lease: Duration,
        new_first: bool,
    ) -> RedisResult<Option<(Message, u32)>> {
        type Entry = (String, HashMap<Vec<u8>, Bytes>, u32);
        let entry: Option<Entry> = Script::new(TAKE)
            .key(&[&self.stream, &self.due])
            .arg((lease.as_millis(), new_first))
            .invoke_async(&mut self.redis)
            .await?;
        Ok(entry.map(|(id, mut fields, count)| {
            (Message { id, body: fields.remove(&b"body"[..]).unwrap_or_default() }, count)
        }))
    }

    async fn settle(&mut self, Message { id, body }: &Message, action: Action) -> RedisResult<()> {
        let Self { redis, stream, due } = self;
        let parked_for = match action {
            Action::Acknowledge => None,
            Action::Park(reason) => Some(reason.as_str()),
            Action::Redeliver { after, count, .. } => {
                let delay = Script::new(DELAY);
                let arguments = (id, count, after.as_millis());
                return delay.key(&[stream, due]).arg(arguments).invoke_async(redis).await;
            }
            // It comes back when its lease ends.
            _ => return Ok(()),
        };
        let keys = [&*stream, &*due, &format!("{stream}:parked")];
        Script::new(FINISH).key(&keys).arg((id, &body[..], parked_for)).invoke_async(redis).await
    }
}
