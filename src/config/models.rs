//! A `[models.NAME]` table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::file::{Money, Span};
use super::mistakes::{Mistakes, Source};
use super::variables::Variables;
use super::{FILE_MIB, STARTER, set};
use crate::home;
use crate::model::{Anthropic, Endpoint, Model, OpenAi, Scripted};
use crate::record::Price;
use crate::record::json::Fingerprint;
use crate::text_file;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as [models.default]")]
pub(super) struct ModelTable {
    provider: Provider,
    api: Option<Api>,
    script: Option<PathBuf>,
    name: Option<String>,
    base_url: Option<String>,
    api_key_env: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    temperature: Option<f64>,
    max_tokens: Option<u64>,
    max_tokens_field: Option<String>,
    extra_body: Option<Map<String, Value>>,
    stream: Option<bool>,
    context_window: Option<u64>,
    prompt_caching: Option<bool>,
    idle_timeout: Option<Span>,
    progress_timeout: Option<Span>,
    price: Option<PriceTable>,
}

/// For a million tokens.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as { input = 1.25, output = 10.0 }")]
struct PriceTable {
    input: Money,
    cached_input: Option<Money>,
    cache_write: Option<Money>,
    output: Money,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Provider {
    OpenAi,
    Anthropic,
    Scripted,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Api {
    Chat,
    Responses,
}

/// The example table, taken from the file that `init` writes, so that a model's name is spelled in one place only.
pub(super) fn example() -> String {
    let lines = STARTER.lines().skip_while(|line| *line != "# [models.default]");
    Vec::from_iter(lines.map_while(|line| line.strip_prefix("# "))).join("\n")
}

/// Expands and adds the headers. An unset variable makes the model unusable, but is no error in the settings.
fn add_headers(endpoint: &mut Endpoint, headers: BTreeMap<String, String>, variables: &mut Variables) {
    // Hiding a shorter value would garble every message.
    const LEAST_SECRET_BYTES: usize = 4;
    for (name, value) in headers {
        match variables.expand(&value) {
            Ok(value) => _ = endpoint.headers.insert(name, value),
            Err(why) => endpoint.unusable = Some(format!("the header {name:?} cannot be made: {why}")),
        }
    }
    let values =
        variables.secret_names().filter_map(|name| Some(variables.read[&name].as_ref()?.trim().into()));
    endpoint.secrets = values.filter(|value: &String| value.len() >= LEAST_SECRET_BYTES).collect();
}

impl ModelTable {
    /// Those of its provider and of itself there.
    pub(super) fn names(&self) -> Option<(&'static str, String)> {
        Some((if self.provider == Provider::Anthropic { "anthropic" } else { "openai" }, self.name.clone()?))
    }

    pub(super) fn price(&self) -> Option<Price> {
        let PriceTable { input, cached_input, cache_write, output } = self.price?;
        let [cache_read, cache_write] = [cached_input, cache_write].map(|price| price.unwrap_or(input).0);
        Some(Price { input: input.0, cache_read, cache_write, output: output.0 })
    }

    /// Builds the model. Its inputs from outside the table, its key or its script, are added to `digest`.
    pub(super) fn open(
        self,
        folder: &Path,
        variables: &mut Variables,
        digest: &mut Fingerprint,
    ) -> Result<Arc<dyn Model>, String> {
        let (public_url, usual_key) = match self.provider {
            other if other != Provider::OpenAi && self.api.is_some() => {
                return Err(r#"only provider = "openai" has an api to choose"#.into());
            }
            Provider::Scripted => return self.scripted(folder, digest),
            _ if self.script.is_some() => return Err(r#"only provider = "scripted" has a script"#.into()),
            Provider::OpenAi => ("https://api.openai.com/v1", "OPENAI_API_KEY"),
            Provider::Anthropic => ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
        };
        let mut endpoint = Endpoint::new(
            public_url,
            self.name.ok_or_else(|| {
                format!("it needs the `name` that the server has for the model, as in:\n\n{}", example())
            })?,
        );
        // The provider's usual key variable is used only without a `base_url`, so that no other server gets the key.
        endpoint.api_key_env = self.api_key_env.or_else(|| self.base_url.is_none().then(|| usual_key.into()));
        (endpoint.temperature, endpoint.context_window) = (self.temperature, self.context_window);
        (endpoint.max_tokens, endpoint.max_tokens_field) = (self.max_tokens, self.max_tokens_field);
        if self.api == Some(Api::Responses) {
            // Ignore this field name, which is easily left over from settings for chat completions.
            endpoint.max_tokens_field.take_if(|field| field == "max_completion_tokens");
        }
        add_headers(&mut endpoint, self.headers, variables);
        set(&mut endpoint.base_url, self.base_url);
        set(&mut endpoint.extra_body, self.extra_body);
        set(&mut endpoint.stream, self.stream);
        set(&mut endpoint.prompt_caching, self.prompt_caching);
        set(&mut endpoint.idle_timeout, self.idle_timeout.map(|span| span.0));
        set(&mut endpoint.progress_timeout, self.progress_timeout.map(|span| span.0));
        digest.text(
            &endpoint.api_key_env.iter().filter_map(|name| std::env::var(name).ok()).collect::<String>(),
        );
        fn shared(model: impl Model) -> Arc<dyn Model> {
            Arc::new(model)
        }
        let model = match (self.provider, self.api) {
            (Provider::Anthropic, _) => Anthropic::new(endpoint).map(shared),
            (_, Some(Api::Responses)) => OpenAi::responses(endpoint).map(shared),
            _ => OpenAi::new(endpoint).map(shared),
        };
        model.map_err(|rejection| rejection.to_string())
    }

    fn scripted(self, folder: &Path, digest: &mut Fingerprint) -> Result<Arc<dyn Model>, String> {
        let mut model = Scripted::default();
        if let Some(path) = self.script.map(|script| folder.join(home::expand(script))) {
            let text = text_file::read_text(&path, FILE_MIB)
                .map_err(|rejection| rejection.to_string())?
                .replace("\r\n", "\n");
            digest.text(&text);
            let mut mistakes = Mistakes::default();
            model = Source { path: &path, text: &text }.parse(&mut mistakes).unwrap_or_default();
            mistakes.found.first().map_or(Ok(()), |mistake| Err(mistake.to_string()))?;
        }
        model.window = self.context_window;
        Ok(Arc::new(model))
    }
}
