//! Any bytes as a provider's response.

use std::sync::Arc;

use super::assembly::{Assembly, Context, EventProgress};
use super::{anthropic, openai, responses};
use crate::model::{Request, TextStream};
use crate::sync::Lock;

/// Assembles `text` in each protocol, both as a whole body and as a stream with an event on each line.
pub(crate) fn assemble(text: &str) {
    for streamed in [true, false] {
        assemble_as::<openai::Completion>(text, streamed);
        assemble_as::<anthropic::Blocks>(text, streamed);
        assemble_as::<responses::Items>(text, streamed);
    }
}

fn assemble_as<A: Assembly>(text: &str, streamed: bool) {
    let (shown, mut assembly) = (Arc::<Lock<String>>::default(), A::default());
    let sink = shown.clone();
    let stream = TextStream::new(move |piece| sink.lock().push_str(piece));
    let context = Context { text: stream, ..Context::new("us", &Request::default()) };
    let read = if streamed {
        let mut steps = text.lines().map(|data| assembly.event(data, &context));
        steps
            .find(|step| !matches!(step, Ok(EventProgress::Idle | EventProgress::Grew)))
            .transpose()
            .map(drop)
    } else {
        assembly.whole(text, &context)
    };
    if let Ok(response) = read.and_then(|()| assembly.finish(&context)) {
        assert!(response.text().starts_with(&*shown.lock()), "it streamed text that its response lacks");
    }
}
