/// Changes a request that was made for the first tier into one for a fallback tier.
///
/// It must take out the first tier's credentials. For HTTP and gRPC, `Origin` does that. For any other
/// request, use a closure. A set that is only used through [`run`](crate::Replicas::run) has no
/// requests, and takes `()`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot change a `{Req}` for a fallback tier",
    note = "pass `fallback` an `Origin` for HTTP or gRPC, or a closure that takes `&mut {Req}`"
)]
pub trait Readdress<Req> {
    /// Changes one attempt's request. The next attempt starts from the original again.
    fn readdress(&self, request: &mut Req);

    /// Whether the request can be changed for the tier. One that cannot is not sent there. This is asked
    /// before every attempt.
    fn accepts(&self, _request: &Req) -> bool {
        true
    }
}

impl<Req, F: Fn(&mut Req)> Readdress<Req> for F {
    fn readdress(&self, request: &mut Req) {
        self(request);
    }
}

/// Stands in the type of a set that has one tier.
#[derive(Clone, Copy, Debug)]
pub enum NoFallback {}

impl<Req> Readdress<Req> for NoFallback {
    fn readdress(&self, _request: &mut Req) {
        match *self {}
    }
}
