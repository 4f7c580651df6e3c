//! The thread of the interpreters, which starts at the first call. No script and no webhook runs on a member's thread.

use std::{io, sync::OnceLock};

use serde_json::Value;
use tokio::runtime::{Builder, Handle};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use super::Failure;

/// The thread ends when this is dropped.
#[derive(Default)]
pub(super) struct InterpreterThread(OnceLock<(Handle, DropGuard)>);

impl InterpreterThread {
    pub async fn run(
        &self,
        call: impl Future<Output = Result<Value, Failure>> + Send + 'static,
    ) -> Result<Value, Failure> {
        let runtime =
            self.runtime().map_err(|error| Failure::Unavailable(format!("cannot start a thread: {error}")))?;
        let answer = AbortOnDropHandle::new(runtime.spawn(call)).await;
        answer.unwrap_or_else(|_| Err(Failure::Unavailable("the call has ended with no answer".to_owned())))
    }

    /// If two callers each start a thread, one of the threads ends at once.
    fn runtime(&self) -> io::Result<&Handle> {
        if let Some((runtime, _)) = self.0.get() {
            return Ok(runtime);
        }
        let (stop, (sender, receiver)) = (CancellationToken::new(), std::sync::mpsc::channel());
        let stopped = stop.clone().cancelled_owned();
        // A runtime must not be dropped in asynchronous code, so it is built on its own thread.
        std::thread::Builder::new().name("interpreters".to_owned()).spawn(
            move || match Builder::new_current_thread().enable_all().thread_name("interpreters").build() {
                Ok(runtime) => {
                    sender.send(Ok(runtime.handle().clone())).ok();
                    runtime.block_on(stopped);
                }
                Err(error) => drop(sender.send(Err(error))),
            },
        )?;
        let started = (receiver.recv().map_err(io::Error::other)??, stop.drop_guard());
        Ok(&self.0.get_or_init(|| started).0)
    }
}
