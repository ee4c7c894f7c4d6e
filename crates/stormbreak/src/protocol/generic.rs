use std::marker::PhantomData;

use stormbreak_core::internal::{BodyTerms, RequestOptions, Time, TimeLimit, classify_result};

use super::{Prepared, Protocol};
use crate::dependency::Settings;
use crate::{Classify, ErrorMode, KeepError, Outcome, Replay, Report, WrapError};

/// The protocol of [`Dependency::generic`](crate::Dependency::generic), for naming a
/// [`Protected`](crate::Protected) service's type.
#[derive(Clone, Debug)]
pub struct Generic<C, M = WrapError> {
    classifier: C,
    mode: PhantomData<M>,
}

impl<C, M> Generic<C, M> {
    pub(crate) fn new(classifier: C) -> Self {
        Self { classifier, mode: PhantomData }
    }

    pub(crate) fn keep_error(self) -> Generic<C, KeepError> {
        Generic { classifier: self.classifier, mode: PhantomData }
    }
}

impl<C, M, Req, Res, E> Protocol<Req, Res, E> for Generic<C, M>
where
    C: Classify<Res, E> + Replay<Req> + Clone,
    M: ErrorMode<E> + Clone,
{
    type Judged = Res;
    type Response = Res;
    type Mode = M;
    type Error = M::Error;
    type Saved = C::Saved;
    type Replay = C;

    #[inline]
    fn replay(&self) -> &C {
        &self.classifier
    }

    #[inline]
    fn prepare(&self, request: &mut Req, _: &Settings, options: &mut RequestOptions) -> Prepared {
        options.add(self.classifier.overrides(request));
        Prepared::default()
    }

    #[inline]
    fn judge(
        &self,
        result: Result<Res, E>,
        _limit: &TimeLimit,
        _body_deadline: Option<Time>,
    ) -> (Result<Res, M::Error>, Outcome) {
        let outcome = self.classifier.classify(&result);
        match result {
            Ok(response) => (Ok(response), outcome),
            Err(error) => {
                let error = M::inner(error);
                let verdict = classify_result(M::as_own(&error), || outcome);
                (Err(error), verdict.into())
            }
        }
    }

    #[inline]
    fn finish(
        &self,
        mut response: Res,
        report: Report,
        body: &mut BodyTerms,
    ) -> Result<Res, M::Error> {
        if let Some(late) = body.late.take() {
            self.classifier.watch(&mut response, late);
        }
        let mut result = Ok(response);
        self.classifier.annotate(&mut result, report);
        result.map_err(M::inner)
    }
}
