//! Messages that a server sends unasked. `rmcp` spawns a task for each, which loses their order and has no limit, so
//! this transport wrapper handles them before `rmcp` does.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use rmcp::RoleClient;
use rmcp::model::{
    ClientJsonRpcMessage, GetExtensions, GetMeta, JsonRpcMessage, ProgressNotificationParam, ProgressToken,
    ServerJsonRpcMessage, ServerNotification,
};
use rmcp::transport::Transport;
use tokio::sync::{Notify, Semaphore};

use crate::record::Output;
use crate::tool::Invocation;

const UNANSWERED_REQUESTS: usize = 64;

/// Put in a request's extensions, this names the call that receives the request's progress.
#[derive(Clone)]
pub(super) struct Listener(pub(super) Weak<Invocation>);

pub(super) struct Inbox<T> {
    transport: T,
    listeners: HashMap<ProgressToken, Listener>,
    room: Arc<Semaphore>,
    tools_changed: Arc<Notify>,
}

impl<T> Inbox<T> {
    pub(super) fn new(transport: T, tools_changed: Arc<Notify>) -> Self {
        Self {
            transport,
            tools_changed,
            listeners: HashMap::new(),
            room: Arc::new(Semaphore::new(UNANSWERED_REQUESTS)),
        }
    }

    fn report(&self, report: ProgressNotificationParam) {
        let ProgressNotificationParam { progress_token, progress, total, message, .. } = report;
        if let Some(call) = self.listeners.get(&progress_token).and_then(|listener| listener.0.upgrade()) {
            let total = total.map(|total| format!("/{total}")).unwrap_or_default();
            let message = message.map(|message| format!(" {message}")).unwrap_or_default();
            call.progress(Output::text(format!("{progress}{total}{message}")));
        }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Inbox<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        if let JsonRpcMessage::Request(sent) = &message
            && let Some(listener) = sent.request.extensions().get::<Listener>()
            && let Some(token) = sent.request.get_meta().get_progress_token()
        {
            self.listeners.retain(|_, listener| listener.0.strong_count() > 0);
            self.listeners.insert(token, listener.clone());
        }
        let answers = matches!(message, JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_));
        let (sending, room) = (self.transport.send(message), self.room.clone());
        async move {
            let sent = sending.await;
            room.add_permits(answers.into());
            sent
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            match self.transport.receive().await? {
                JsonRpcMessage::Notification(received) => match received.notification {
                    ServerNotification::ProgressNotification(progress) => self.report(progress.params),
                    ServerNotification::ToolListChangedNotification(_) => self.tools_changed.notify_one(),
                    _ => {}
                },
                // Drop a request whose id has control characters, which rmcp would log unescaped.
                JsonRpcMessage::Request(request) if request.id.to_string().contains(char::is_control) => {}
                JsonRpcMessage::Request(_) if self.room.forget_permits(1) == 0 => {}
                message => return Some(message),
            }
        }
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.transport.close()
    }
}
