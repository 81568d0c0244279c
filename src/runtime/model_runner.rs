//! Carrying out a model job: a request to the model, a compaction, the stop gates, or reading instructions.

use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, mpsc};
use tracing::Instrument;

use super::hooks::catch_panic;
use super::registry::Registry;
use super::telemetry;
use crate::agent::{Agent, Answer, Compaction, History, KeepTokens};
use crate::machine::{ModelJob, ModelReport};
use crate::model::{Model, ModelError, Part, Request, TextStream};
use crate::record::{CallId, LaneName, RunId, Timestamp};
use crate::sync::Lock;
use crate::{limits, shortage};

/// How long streamed text is gathered into one event, so that the number of events depends on time, not on chunks.
const FIRST_TEXT: Duration = Duration::from_millis(100);
const LATER_TEXT: Duration = Duration::from_millis(250);

pub(super) struct ModelRunner {
    pub(super) registry: Arc<Registry>,
    pub(super) lane: LaneName,
    pub(super) run: RunId,
    pub(super) agent: String,
    pub(super) model: String,
    pub(super) number: u64,
    pub(super) model_reports: mpsc::Sender<(u64, ModelReport)>,
}

#[derive(Default)]
struct Gathered {
    /// The text that was not sent on yet, and how many bytes there have been in all.
    text: Lock<(String, usize)>,
    arrived: Notify,
}

impl ModelRunner {
    pub(super) async fn run(self, job: ModelJob) {
        // The machine names only what its rules list, and both come from one registry.
        let (agent, model) = (&self.registry.agents[&self.agent], &self.registry.models[&self.model]);
        let report = match job {
            ModelJob::ReadInstructions => ModelReport::Instructions(read_instructions(agent).await),
            ModelJob::Sample(request) => {
                let span = tracing::info_span!("sample", model = self.model, step = request.step + 1);
                self.sample(&**model, request).instrument(span).await
            }
            ModelJob::Compact { request, target_tokens } => {
                let only_to_fit = KeepTokens::new(u64::MAX);
                let strategy: &dyn Compaction = agent.compaction.as_deref().unwrap_or(&only_to_fit);
                let history = History { messages: request.messages, target_tokens, model: model.clone() };
                let cut =
                    catch_panic(async { strategy.compact(history).await }).await.unwrap_or_else(panicked);
                if let Err(error) = &cut {
                    tracing::warn!(lane = %self.lane, %error, "compaction failed");
                }
                ModelReport::Compacted { cut, forced: target_tokens.is_some() }
            }
            ModelJob::Review { request, answer } => {
                let answer = Answer {
                    lane: self.lane.to_string(),
                    run: self.run,
                    text: answer,
                    messages: request.messages,
                };
                let review = async move {
                    for gate in &agent.gates {
                        gate(answer.clone()).await?;
                    }
                    Ok(())
                };
                ModelReport::Reviewed(
                    catch_panic(review)
                        .await
                        .unwrap_or_else(|panic| Err(format!("A stop gate panicked: {panic}"))),
                )
            }
        };
        self.send(report).await;
    }

    async fn sample(&self, model: &dyn Model, request: Request) -> ModelReport {
        let (gathered, started) = (Arc::<Gathered>::default(), Instant::now());
        let stream = TextStream::new({
            let gathered = gathered.clone();
            move |piece| gathered.add(piece)
        });
        let sampled = tokio::select! {
            biased;
            sampled = catch_panic(async { model.sample(request, stream).await }) => sampled.unwrap_or_else(panicked),
            overflow = pin!(self.pass_text_on(&gathered)) => Err(overflow),
        };
        telemetry::sampled(&self.model, started.elapsed());
        match sampled {
            Ok(response) => {
                let now = Timestamp::now();
                let ids =
                    response.parts.iter().filter_map(Part::as_call).map(|_| CallId::mint(now)).collect();
                ModelReport::Responded(response, ids)
            }
            Err(error) => ModelReport::Failed(error),
        }
    }

    /// Sends streamed text to the lane, and returns only if there is too much. The machine takes any unsent text from
    /// the response.
    async fn pass_text_on(&self, gathered: &Gathered) -> ModelError {
        let mut pause = FIRST_TEXT;
        loop {
            gathered.arrived.notified().await;
            tokio::time::sleep(std::mem::replace(&mut pause, LATER_TEXT)).await;
            let (text, total) = {
                let mut gathered = gathered.text.lock();
                (std::mem::take(&mut gathered.0), gathered.1)
            };
            if total > limits::RESPONSE_BYTES {
                return ModelError::terminal(format!(
                    "its response is over {} bytes",
                    limits::RESPONSE_BYTES
                ));
            } else if !text.is_empty() {
                self.send(ModelReport::Text(text)).await;
            }
        }
    }

    async fn send(&self, report: ModelReport) {
        let _ = self.model_reports.send((self.number, report)).await;
    }
}

impl Gathered {
    fn add(&self, piece: &str) {
        let mut text = self.text.lock();
        text.1 = text.1.saturating_add(piece.len());
        if text.1 <= limits::RESPONSE_BYTES {
            text.0.push_str(piece);
        }
        self.arrived.notify_one();
    }
}

async fn read_instructions(agent: &Agent) -> Result<String, ModelError> {
    let Some(read) = agent.instructions.clone() else { return Ok(String::new()) };
    let read = shortage::wait_out(|| {
        let read = read.clone();
        async { tokio::task::spawn_blocking(move || read()).await? }
    });
    match read.await {
        Ok(text) if text.len() <= limits::REQUEST_BYTES => Ok(text),
        Ok(_) => Err(ModelError::context_overflow(format!(
            "the instructions are over {} bytes",
            limits::REQUEST_BYTES
        ))),
        Err(error) if error.kind() == ErrorKind::FileTooLarge => {
            Err(ModelError::context_overflow(error.to_string()))
        }
        Err(error) => Err(ModelError::terminal(error.to_string())),
    }
}

fn panicked<T>(message: String) -> Result<T, ModelError> {
    Err(ModelError::terminal(format!("it panicked: {message}")))
}
