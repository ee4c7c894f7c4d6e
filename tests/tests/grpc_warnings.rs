//! Alone in its process, since it installs the global subscriber.

use stormbreak::http::Grpc;
use stormbreak_examples::echo::Note;
use stormbreak_examples::echo::echo_client::EchoClient;
use stormbreak_tests::{Log, Upstream, hyper_client, quick, reply};
use tonic::transport::Channel;
use tower::Layer;

#[tokio::test]
async fn each_mistake_is_warned_about_once_with_its_fix() {
    let log = Log::capture(tracing::Level::WARN);
    let warnings_about = |text| log.text().lines().filter(|line| line.contains(text)).count();
    let unavailable = [("content-type", "application/grpc"), ("grpc-status", "14")];
    let server = Upstream::start(move |_, _| async move { reply(200, &unavailable) }).await;
    let channel = Channel::from_shared(server.url.clone()).unwrap().connect_lazy();
    let dependency = quick().build().unwrap();

    for (listed, warnings) in [("echo.Echo/Say", 0), ("/echo.Echo/Chat", 0), ("/echo.Echo/Sya", 1)]
    {
        let rules = Grpc::new().safe_method(listed);
        let mut client = EchoClient::new(dependency.grpc_with(rules).layer(channel.clone()));
        for _ in 0..3 {
            client.say(Note::default()).await.unwrap_err();
        }
        assert_eq!(warnings_about("`safe_method`"), warnings, "{listed}");
    }
    assert_eq!(warnings_about(r#""/echo.Echo/Say""#), 1, "{}", log.text());

    let rules = Grpc::new().unary_method("/echo.Echo/Sya");
    let mut client = EchoClient::new(dependency.grpc_with(rules).layer(channel.clone()));
    client.say(Note::default()).await.unwrap_err();
    assert_eq!(warnings_about("`unary_method`"), 1);

    assert_eq!(warnings_about("use `.grpc()`"), 0);
    let mut client = EchoClient::new(dependency.http().layer(channel));
    for _ in 0..3 {
        client.say(Note::default()).await.unwrap_err();
    }
    assert_eq!(warnings_about("use `.grpc()`"), 1);

    let web = [("content-type", "application/grpc-web+proto")];
    let server = Upstream::start(move |_, _| async move { reply(200, &web) }).await;
    for _ in 0..3 {
        let request = http::Request::post(&server.url).body(String::new()).unwrap();
        dependency.http().layer(hyper_client()).send(request).await.unwrap();
    }
    assert_eq!(warnings_about("gRPC-Web"), 1);
}
