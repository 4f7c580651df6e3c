//! The writes to the fake hub and the fake member, in order, and the write at which the manager dies.

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug)]
pub struct Crash {
    /// How many writes succeed first.
    pub after_writes: usize,
    /// The server carries out the next write, but the manager never sees the reply.
    pub reaches_server: bool,
}

#[derive(Default)]
pub struct WriteLog {
    writes: Mutex<Vec<String>>,
    pub crash: Mutex<Option<Crash>>,
}

impl WriteLog {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.writes.lock())
    }

    pub fn len(&self) -> usize {
        self.writes.lock().len()
    }

    /// At the crash, this never returns.
    pub async fn write<T>(&self, description: String, carry_out: impl FnOnce() -> T) -> T {
        let crash = self.crash.lock().take_if(|crash| crash.after_writes == self.len());
        self.writes.lock().push(description);
        let Some(crash) = crash else { return carry_out() };
        if crash.reaches_server {
            carry_out();
        }
        std::future::pending().await
    }
}
