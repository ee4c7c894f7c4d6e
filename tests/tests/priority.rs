//! Priorities and cohorts, from a server's inbound request to the calls that its handler makes.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use http::{HeaderMap, Request, Response};
use stormbreak::http::{InboundLayer, SignalLayer};
use stormbreak::{Dependency, JitterBackoff, Priority, ShedLayer, context};
use stormbreak_tests::{Upstream, hyper_client};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tower::util::option_layer;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};

const PRIORITY: &str = "x-request-priority";
const COHORT: &str = "x-request-cohort";
const DEADLINE: Duration = Duration::from_secs(2);

type Headers<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone, Copy, Debug)]
enum Client {
    Preset,
    HandMade,
    External,
}

fn request(url: &str, headers: Headers<'_>) -> Request<String> {
    let add =
        |request: http::request::Builder, &(name, value)| request.header::<&str, &str>(name, value);
    headers.iter().fold(Request::get(url), add).body(String::new()).unwrap()
}

/// The priority and the cohort that a real server receives from `client`, with "" for none.
async fn call(client: Client, headers: HeaderMap) -> [String; 2] {
    let upstream = Upstream::answering(&[200]).await;
    let mut request = request(&upstream.url, &[]);
    *request.headers_mut() = headers;
    let dependency = Dependency::builder("upstream");
    let dependency = match client {
        Client::External => dependency.external(),
        _ => dependency,
    };
    if let Client::HandMade = client {
        SignalLayer::new().layer(hyper_client()).oneshot(request).await.unwrap();
    } else {
        dependency.build().unwrap().http().layer(hyper_client()).send(request).await.unwrap();
    }
    [PRIORITY, COHORT].map(|name| upstream.seen()[0].header(name).unwrap_or("").to_owned())
}

/// What a handler's call sends on. A proxy copies its inbound headers, and other handlers do not.
async fn through(
    layers: (InboundLayer, Option<ShedLayer>),
    client: Client,
    proxies: bool,
    headers: Headers<'_>,
) -> [String; 2] {
    let handler = service_fn(async |request: Request<String>| {
        let headers = if proxies { request.into_parts().0.headers } else { HeaderMap::new() };
        let mut response = Response::new(());
        response.extensions_mut().insert(call(client, headers).await);
        Ok::<_, Infallible>(response)
    });
    let server =
        ServiceBuilder::new().layer(layers.0).layer(option_layer(layers.1)).service(handler);
    server.oneshot(request("/", headers)).await.unwrap().extensions_mut().remove().unwrap()
}

fn inbound() -> InboundLayer {
    InboundLayer::new(Duration::from_secs(60)).trust_callers()
}

/// Sends `headers` to a real proxy behind `layers`, which forwards them with a plain client. Returns
/// the priority of the proxy's handler, and the priorities and cohorts that reach its upstream.
async fn forwarded(
    layers: (Option<InboundLayer>, Option<ShedLayer>),
    headers: Headers<'_>,
) -> (Priority, [Vec<String>; 2]) {
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let record = async move |headers: HeaderMap| {
        let values = |name| headers.get_all(name).iter().map(|it| it.to_str().unwrap().to_owned());
        sender.send([PRIORITY, COHORT].map(|name| values(name).collect())).unwrap();
    };
    let upstream = Upstream::serving(Router::new().fallback(record)).await;
    let (url, priority) = (upstream.url.clone(), Arc::new(OnceLock::new()));
    let seen = priority.clone();
    let mut proxy = Router::new().fallback(async move |headers: HeaderMap| {
        seen.set(context::priority()).unwrap();
        let mut request = request(&url, &[]);
        *request.headers_mut() = headers;
        hyper_client().request(request).await.unwrap().status()
    });
    if let Some(shed) = layers.1 {
        proxy = proxy.layer(shed);
    }
    if let Some(inbound) = layers.0 {
        proxy = proxy.layer(inbound);
    }
    let proxy = Upstream::serving(proxy).await;
    assert_eq!(hyper_client().request(request(&proxy.url, headers)).await.unwrap().status(), 200);
    (*priority.get().unwrap(), received.recv().await.unwrap())
}

/// Each way to set up a server that has not said that it trusts its callers.
fn default_servers() -> [(Option<InboundLayer>, Option<ShedLayer>); 3] {
    let inbound = Some(InboundLayer::new(Duration::from_secs(60)));
    let shed = || ShedLayer::builder().seed(1).build().ok();
    [(inbound.clone(), None), (None, shed()), (inbound, shed())]
}

#[tokio::test]
async fn a_strangers_raised_priority_and_cohort_are_neither_believed_nor_forwarded() {
    let claims: [Headers<'_>; 3] = [
        &[(PRIORITY, "critical"), (COHORT, "0")],
        &[(PRIORITY, " Critical, low"), (COHORT, "0, 0")],
        &[(PRIORITY, "?"), (PRIORITY, "critical"), (COHORT, "?"), (COHORT, "0")],
    ];
    for headers in claims {
        for layers in default_servers() {
            let (priority, [priorities, cohorts]) = forwarded(layers, headers).await;
            assert_eq!((priority, priorities.len()), (Priority::Normal, 0), "{headers:?}");
            // A shedding layer puts the cohort that it drew in place of the claim.
            let drawn = |cohort: &String| cohort.parse::<u8>().is_ok_and(|cohort| cohort > 0);
            assert!(cohorts.iter().all(drawn), "{headers:?} became {cohorts:?}");
        }
    }
}

#[tokio::test]
async fn a_strangers_claims_do_not_reach_a_dependency() {
    for client in [Client::Preset, Client::HandMade] {
        let layers = (InboundLayer::new(Duration::from_secs(60)), None);
        let claims = [(PRIORITY, "critical"), (COHORT, "0")];
        assert_eq!(through(layers, client, true, &claims).await, ["", ""]);
    }
}

#[tokio::test]
async fn a_stranger_may_lower_its_priority_but_not_hide_a_higher_one_behind_that() {
    for layers in default_servers() {
        let headers = [(PRIORITY, "LOW"), (PRIORITY, "critical")];
        let (priority, [priorities, _]) = forwarded(layers, &headers).await;
        assert_eq!((priority, priorities), (Priority::Low, vec!["low".to_owned()]));
    }
}

#[tokio::test]
async fn a_server_that_trusts_its_callers_believes_and_forwards_their_claims() {
    let alone = ShedLayer::builder().trust_callers().build().ok();
    for layers in
        [(Some(inbound()), None), (None, alone), (Some(inbound()), Some(ShedLayer::new()))]
    {
        let (priority, sent) = forwarded(layers, &[(PRIORITY, "critical"), (COHORT, "0")]).await;
        assert_eq!(priority, Priority::Critical);
        assert_eq!(sent, [["critical"], ["0"]]);
    }
}

#[tokio::test]
async fn a_handlers_calls_inherit_well_formed_values_and_normal_is_not_sent() {
    for (received, sent) in [
        (["critical", "0"], ["critical", "0"]),
        ([" LOW ", " 127 "], ["low", "127"]),
        (["Critical, low", "042, 7"], ["critical", "42"]),
        (["normal", "128"], ["", ""]),
        (["urgent", "+5"], ["", ""]),
        (["", ""], ["", ""]),
    ] {
        let headers = [(PRIORITY, received[0]), (COHORT, received[1])];
        for client in [Client::Preset, Client::HandMade] {
            for proxies in [false, true] {
                let passed_on = through((inbound(), None), client, proxies, &headers).await;
                assert_eq!(passed_on, sent, "{received:?} through {client:?}");
            }
        }
    }
}

#[tokio::test]
async fn neither_value_crosses_an_external_edge_or_reaches_an_external_dependency() {
    let headers = [(PRIORITY, "critical"), (COHORT, "5")];
    assert_eq!(through((inbound(), None), Client::External, true, &headers).await, ["", ""]);
    let edge = (inbound().external(), None);
    assert_eq!(through(edge, Client::Preset, true, &headers).await, ["", ""]);
}

#[tokio::test]
async fn the_first_shedding_layer_draws_the_cohort_and_later_ones_keep_it() {
    let shed = ShedLayer::builder().seed(1).build().unwrap();
    let mut drawn = Vec::new();
    for _ in 0..10 {
        // A public caller cannot choose its cohort.
        let edge = (inbound().external(), Some(shed.clone()));
        let [_, cohort] = through(edge, Client::Preset, false, &[(COHORT, "0")]).await;
        let inner = (inbound(), Some(shed.clone()));
        assert_eq!(through(inner, Client::Preset, false, &[(COHORT, &cohort)]).await[1], cohort);
        drawn.push(cohort.parse::<u8>().unwrap());
    }
    drawn.dedup();
    assert!(drawn.len() >= 9 && drawn.iter().all(|&cohort| cohort <= 127), "{drawn:?}");
}

#[tokio::test]
async fn a_shedding_layers_own_priority_replaces_the_callers() {
    for (chosen, sent) in [(Priority::Low, "low"), (Priority::Normal, "")] {
        let shed = ShedLayer::builder().priority(move |_| Some(chosen)).build().unwrap();
        let headers = [(PRIORITY, "critical")];
        assert_eq!(through((inbound(), Some(shed)), Client::Preset, true, &headers).await[0], sent);
    }
}

#[tokio::test]
async fn a_requests_own_priority_is_sent_unless_the_context_sets_another() {
    let own = || request("/", &[(PRIORITY, "critical")]).into_parts().0.headers;
    for client in [Client::Preset, Client::HandMade] {
        assert_eq!(call(client, own()).await[0], "critical");
        assert_eq!(context::with_priority(Priority::Low, call(client, own())).await[0], "low");
    }
}

#[tokio::test]
async fn a_grpc_call_inherits_the_priority() {
    let channel = service_fn(async |request: Request<tonic::body::Body>| {
        assert_eq!(request.headers()[PRIORITY], "low");
        let response = Response::builder().header("grpc-status", 0);
        Ok::<_, Infallible>(response.body(tonic::body::Body::empty()).unwrap())
    });
    let client = Dependency::builder("upstream").build().unwrap().grpc().layer(channel);
    let call = client.oneshot(Request::new(tonic::body::Body::empty()));
    context::with_priority(Priority::Low, call).await.unwrap();
}

/// The whole path at its defaults: an edge that draws cohorts, a `Dependency`, and a server that can
/// serve 250 calls a second and is offered 500.
#[tokio::test(start_paused = true)]
async fn requests_that_make_four_calls_to_a_server_at_twice_its_capacity_succeed_whole() {
    for seed in 0..3 {
        let shedding = |seed| {
            let shed = ShedLayer::builder().seed(seed).build().unwrap();
            ServiceBuilder::new().layer(InboundLayer::new(DEADLINE).trust_callers()).layer(shed)
        };
        let workers = Arc::new(Semaphore::new(5));
        let server = shedding(seed + 100).service_fn(move |_: Request<String>| {
            let workers = workers.clone();
            let work = tokio::spawn(async move {
                let _worker = workers.acquire().await;
                sleep(Duration::from_millis(20)).await;
            });
            async { work.await.map(|()| Response::new(String::new())) }
        });
        // `detach` stands in for the network: the server sees only the request's headers.
        let network = service_fn(move |request| context::detach(server.clone().oneshot(request)));
        let backoff = JitterBackoff::builder().seed(seed).build().unwrap();
        let dependency = Dependency::builder("server").backoff(backoff).build().unwrap();
        let client = dependency.http().layer(network);
        let edge = shedding(seed).service_fn(move |_: Request<String>| {
            let calls = [(); 4].map(|()| client.clone().oneshot(request("/", &[])));
            async {
                let answers = futures_util::future::join_all(calls).await;
                let whole = answers.iter().flatten().filter(|one| one.status() == 200).count() == 4;
                Response::builder().status(if whole { 200 } else { 503 }).body(String::new())
            }
        });

        let (start, mut settled) = (Instant::now(), Vec::new());
        while start.elapsed() < Duration::from_secs(20) {
            let user = tokio::spawn(edge.clone().oneshot(request("/", &[])));
            settled.extend((start.elapsed() >= Duration::from_secs(8)).then_some(user));
            sleep(Duration::from_millis(8)).await;
        }
        let answers = futures_util::future::join_all(settled).await;
        let whole = answers.iter().flatten().flatten().filter(|one| one.status() == 200).count();
        let share = whole as f64 / answers.len() as f64;
        println!("seed {seed}: {share:.3}");
        assert!(share >= 0.4, "{share} with seed {seed}");
    }
}
