//! Sending spans to an OpenTelemetry collector, as the standard `OTEL_*` variables say.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState};
use opentelemetry::{Array, InstrumentationScope, KeyValue};
use opentelemetry_otlp::{Protocol, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor,
};
use serde_json::Value;

use crate::machine::Span;
use crate::policy::Tracing;
use crate::record::LaneName;
use crate::runtime::SpanSink;

/// A kill loses the spans that have not been sent, so they wait for less than the usual 5 s.
const SEND_EVERY: Duration = Duration::from_millis(200);
/// The most that a collector can add to the time of a command.
const LAST_SEND: Duration = Duration::from_millis(300);
const ATTRIBUTE_BYTES: usize = 16 << 10;

static EXPORTER: OnceLock<Option<Exporter>> = OnceLock::new();

struct Exporter {
    /// It has a thread of its own and a bounded queue, and drops what does not fit.
    batches: BatchSpanProcessor,
    tracing: Tracing,
}

pub(super) fn exporter() -> Option<&'static dyn SpanSink> {
    let started =
        || Exporter::start().inspect_err(|why| tracing::warn!(why, "no spans are exported")).ok().flatten();
    Some(EXPORTER.get_or_init(started).as_ref()?)
}

/// For the end of the process.
pub(crate) fn flush() {
    if let Some(Some(exporter)) = EXPORTER.get() {
        let _ = exporter.batches.shutdown_with_timeout(LAST_SEND);
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("OTEL_{name}"))
        .ok()
        .map(|value| value.to_lowercase())
        .filter(|value| !value.is_empty())
}

impl Exporter {
    fn start() -> Result<Option<Self>, String> {
        let otlp = |name| {
            variable(&format!("EXPORTER_OTLP_TRACES_{name}")).or(variable(&format!("EXPORTER_OTLP_{name}")))
        };
        let is_off = variable("SDK_DISABLED").as_deref() == Some("true")
            || variable("TRACES_EXPORTER").as_deref() == Some("none");
        if is_off || otlp("ENDPOINT").is_none() {
            return Ok(None);
        }
        let protocol = match otlp("PROTOCOL").as_deref() {
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some("http/json") => Protocol::HttpJson,
            Some(other) => {
                return Err(format!("relane speaks OTLP over HTTP, usually on port 4318, and not {other}"));
            }
        };
        crate::model::http::install_crypto();
        let inner = opentelemetry_otlp::SpanExporter::builder().with_http().with_protocol(protocol).build();
        let inner = inner.map_err(|error| error.to_string())?;
        let config = BatchConfigBuilder::default();
        let config = if variable("BSP_SCHEDULE_DELAY").is_some() {
            config
        } else {
            config.with_scheduled_delay(SEND_EVERY)
        };
        let exporter = Warning { inner, has_failed: AtomicBool::new(false) };
        let mut batches = BatchSpanProcessor::builder(exporter).with_batch_config(config.build()).build();
        let is_named = variable("SERVICE_NAME").is_some()
            || variable("RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
        let resource = Resource::builder();
        batches.set_resource(&if is_named { resource } else { resource.with_service_name("relane") }.build());
        let capture = variable("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT");
        let with_content = capture.is_some_and(|value| value == "true" || value.starts_with("span_"));
        Ok(Some(Self { batches, tracing: Tracing { with_content } }))
    }
}

impl SpanSink for Exporter {
    fn tracing(&self) -> Tracing {
        self.tracing
    }

    fn export(&self, lane: &LaneName, spans: Vec<Span>) {
        for Span { id, parent, name, is_request, start, end, attributes, error } in spans {
            let (trace, span) = (TraceId::from_bytes(id.trace), SpanId::from_bytes(id.span));
            let more =
                [("gen_ai.conversation.id", lane.as_str().into()), ("error.type", error.clone().into())];
            self.batches.on_end(SpanData {
                span_context: SpanContext::new(trace, span, TraceFlags::SAMPLED, false, TraceState::NONE),
                parent_span_id: parent.map_or(SpanId::INVALID, |parent| SpanId::from_bytes(parent.span)),
                parent_span_is_remote: false,
                span_kind: if is_request { SpanKind::Client } else { SpanKind::Internal },
                name: name.into(),
                start_time: start.into(),
                end_time: end.into(),
                attributes: attributes.into_iter().chain(more).filter_map(attribute).collect(),
                dropped_attributes_count: 0,
                events: Default::default(),
                links: Default::default(),
                status: error.map_or(Status::Unset, Status::error),
                instrumentation_scope: InstrumentationScope::builder("relane")
                    .with_version(env!("CARGO_PKG_VERSION"))
                    .build(),
            });
        }
    }
}

fn attribute((name, value): (&'static str, Value)) -> Option<KeyValue> {
    let value: opentelemetry::Value = match value {
        Value::String(text) => text[..text.floor_char_boundary(ATTRIBUTE_BYTES)].to_owned().into(),
        Value::Array(items) => opentelemetry::Value::Array(Array::String(
            items.iter().filter_map(|it| Some(it.as_str()?.to_owned().into())).collect(),
        )),
        other => other.as_i64()?.into(),
    };
    Some(KeyValue::new(name, value))
}

/// Logs the first failure of each series. Its text is left out, since a URL may hold a key.
#[derive(Debug)]
struct Warning {
    inner: opentelemetry_otlp::SpanExporter,
    has_failed: AtomicBool,
}

impl SpanExporter for Warning {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let sent = self.inner.export(batch).await;
        if !self.has_failed.swap(sent.is_err(), Ordering::Relaxed) && sent.is_err() {
            tracing::warn!("the collector does not take spans, so they are dropped");
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.inner.set_resource(resource);
    }
}
