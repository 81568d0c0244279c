//! The body of the fuzz target for the function protocol.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use relane_storage::MemoryStore;
use serde_json::json;
use tokio::time::timeout;

use super::{Conversation, FromProgram, ToProgram};
use crate::Relane;
use crate::service::access::Access;
use crate::service::{Caller, HostMode, Service, Session, Writer};
use crate::tool::functions::{Order, Programs};

/// After each line, how long relane has to answer.
const PAUSE: Duration = Duration::from_millis(30);

/// Sends each line, and connects again at each `hello`. `$OF` stands for the attempt of the latest order, whose id
/// no fuzzer could guess. Gives how many calls were `done`.
pub(crate) fn converse(lines: &str) -> usize {
    crate::clock::run_paused(async {
        let programs = Arc::<Programs>::default();
        let opening = Relane::builder().programs(programs.clone()).open_store(MemoryStore::new());
        let relane = opening.await.expect("a store in memory");
        let service = Arc::new(Service::new(relane.clone(), HostMode::Command, None));
        let session = Session::new(service, Caller::LOCAL, None);
        let (mut connection, mut ordered, mut latest, mut done) = (None, HashSet::new(), String::new(), 0);
        for line in lines.lines() {
            let Ok(message) = FromProgram::parse(&line.replace("$OF", &latest)) else { continue };
            if let FromProgram::Hello { identity, holding, .. } = message {
                // An attempt that the program does not say it holds may be ordered again.
                ordered.retain(|of| holding.contains(of));
                let writer = Writer::grant(&session).expect("a local caller may write");
                connection =
                    Conversation::welcome(&session, writer, programs.clone(), identity, holding).ok();
            } else if let Some((conversation, _)) = &mut connection {
                conversation.take(message).expect("only a greeting ends the connection");
            }
            let Some((_, outbox)) = &mut connection else { continue };
            while let Ok(Some(sent)) = timeout(PAUSE, outbox.next()).await {
                done += usize::from(matches!(sent, ToProgram::Done { .. }));
                if let ToProgram::Order(Order::Run { of, .. }) = sent {
                    assert!(of.probe || ordered.insert(of), "an attempt was ordered twice");
                    latest = json!(of).to_string();
                }
            }
        }
        for lane in relane.journal().lanes_by_any_record().await.expect("its lanes") {
            let faults = relane.journal().verify(&lane).await.expect("it can be verified").faults;
            assert!(faults.is_empty(), "{faults:?}");
        }
        done
    })
}
