//! The query of a request. Bytes that are not UTF-8 read as U+FFFD, and so name nothing.

use std::convert::Infallible;

use anyhow::Result;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use jiff::tz::TimeZone;
use mdos_ledger::event::WorkState;
use mdos_ledger::runs::Filter;
use mdos_workspace::built_in::percent_encoded;

use crate::front::period::period;
use crate::root::usage;

pub struct Query(Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(axum::extract::Query::try_from_uri(&parts.uri).map(|pairs| pairs.0).unwrap_or_default()))
    }
}

impl Query {
    /// An empty value counts as absent, because a form also sends its empty fields.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, value)| known == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| !matches!(value, "false" | "0"))
    }

    pub fn number(&self, name: &str) -> Result<Option<u64>> {
        let unfit = |_| usage(format!("`{name}` is not a whole number"), "correct it, or leave it out");
        self.get(name).map(|text| text.parse().map_err(unfit)).transpose()
    }

    /// The start of a link that keeps these parameters, such as `?q=word&`.
    pub fn keeping(&self, names: &[&str]) -> String {
        let kept = names.iter().filter_map(|name| Some(format!("{name}={}&", percent_encoded(self.get(name)?))));
        format!("?{}", kept.collect::<String>())
    }

    /// From `state`, `since`, `until` and `before`.
    pub fn run_filter(&self, zone: &TimeZone) -> Result<Filter> {
        let state = |word: &str| {
            let known = WorkState::WORDS.iter().find(|(known, _)| *known == word.trim());
            known
                .map(|(_, state)| *state)
                .ok_or_else(|| usage(format!("`{word}` is not a state"), "write one such as `failed`"))
        };
        Ok(Filter {
            states: self
                .get("state")
                .into_iter()
                .flat_map(|states| states.split(','))
                .map(state)
                .collect::<Result<_>>()?,
            period: period(self.get("since"), self.get("until"), zone)?,
            before: self.number("before")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::front::http::segments;
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_comes_back_from_a_link(text in "(?s).+") {
            let link = format!("/intents/{0}?q={0}", percent_encoded(&text));
            let mut parts = axum::http::Request::get(link).body(()).unwrap().into_parts().0;
            let query = Query::from_request_parts(&mut parts, &()).now_or_never().unwrap().unwrap();
            prop_assert_eq!((&segments(&parts.uri)[1], query.get("q")), (&text, Some(&*text)));
        }
    }
}
