use std::time::Duration;

use stormbreak::reqwest::{DirectClient, SendThrough};
use stormbreak::{BoxError, Dependency, Protected, http::Http};
use tower::Layer;

pub type Model = Protected<DirectClient, Http>;

pub fn connect(reqwest: reqwest::ClientBuilder) -> Result<Model, BoxError> {
    let model = Dependency::builder("model")
        .external()
        .patient()
        .retry_refused_writes()
        .deadline(Duration::from_secs(600))
        .long_streams()
        .idle_timeout(Duration::from_secs(60))
        .build()?;
    Ok(model.http().layer(DirectClient::new(reqwest)?))
}

pub async fn ask(
    model: &Model,
    url: &str,
    prompt: &serde_json::Value,
    mut on_chunk: impl FnMut(&[u8]),
) -> Result<(), BoxError> {
    let request = model.get_ref().post(url).json(prompt);
    let mut response = request.send_through(model).await?.error_for_status()?;
    while let Some(chunk) = response.chunk().await? {
        on_chunk(&chunk);
    }
    Ok(())
}
