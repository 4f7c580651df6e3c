//! A small fixed set of threads for actors. It needs no actix `System`, and installs nothing global.

use std::{io, sync::Arc, thread::JoinHandle, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::mpsc, task::LocalSet};
use tokio_util::sync::CancellationToken;

/// In a debug build, the deepest expression that is allowed takes about 3 MiB. Unused stack takes no memory.
const STACK_BYTES: usize = 8 << 20;

type Job = Box<dyn FnOnce() + Send>;

/// A handle to a thread that runs actors and other local tasks. The number of clones measures the thread's load.
#[derive(Clone)]
pub(crate) struct Thread(Arc<mpsc::UnboundedSender<Job>>);

impl Thread {
    /// Calls `task` on this thread, and spawns the future that it returns. Does nothing if the pool has stopped.
    pub fn spawn<F: Future + 'static>(&self, task: impl FnOnce() -> F + Send + 'static) {
        let job = move || {
            tokio::task::spawn_local(async move { task().await });
        };
        self.0.send(Box::new(job)).ok();
    }
}

pub(crate) struct Pool {
    /// Runs the hub and the Fleet actor, so that no member can delay them.
    pub control: Thread,
    members: Vec<Thread>,
    stop: CancellationToken,
    running: Mutex<Vec<JoinHandle<()>>>,
}

impl Pool {
    pub fn start(member_threads: usize) -> io::Result<Self> {
        let stop = CancellationToken::new();
        let stop_on_error = stop.clone().drop_guard();
        let mut running = Vec::new();
        let mut start = |name: String| {
            let (thread, handle) = start_thread(name, stop.clone())?;
            running.push(handle);
            io::Result::Ok(thread)
        };
        let control = start("fleetcast-hub".into())?;
        let members = (0..member_threads.max(1)).map(|n| start(format!("fleetcast-{n}"))).collect::<io::Result<_>>()?;
        stop_on_error.disarm();
        Ok(Self { control, members, stop, running: Mutex::new(running) })
    }

    /// The member thread with the fewest users. Keep the result for as long as you use the thread.
    pub fn least_loaded(&self) -> Thread {
        self.members.iter().min_by_key(|thread| Arc::strong_count(&thread.0)).unwrap_or(&self.control).clone()
    }

    /// Drops every task, which closes every connection.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// Blocks until the threads have ended.
    pub fn join(&self) {
        for thread in self.running.lock().drain(..) {
            thread.join().ok();
        }
    }
}

fn start_thread(name: String, stop: CancellationToken) -> io::Result<(Thread, JoinHandle<()>)> {
    let (jobs, mut inbox) = mpsc::unbounded_channel::<Job>();
    let (error_sender, start_error) = std::sync::mpsc::channel();
    // The runtime is built on its own thread, because dropping one inside the caller's async code would panic.
    let handle = std::thread::Builder::new().name(name).stack_size(STACK_BYTES).spawn(move || {
        let runtime =
            match tokio::runtime::Builder::new_current_thread().thread_stack_size(STACK_BYTES).enable_all().build() {
                Ok(runtime) => runtime,
                Err(error) => {
                    error_sender.send(error).ok();
                    return;
                }
            };
        // Closing the channel reports success.
        drop(error_sender);
        let tasks = LocalSet::new();
        tasks.block_on(
            &runtime,
            stop.run_until_cancelled(async {
                while let Some(job) = inbox.recv().await {
                    job();
                }
            }),
        );
        // The tasks' destructors need the runtime.
        let context = runtime.enter();
        drop(tasks);
        drop(context);
        // A DNS lookup or an exec plugin cannot be interrupted, so the wait has a limit.
        runtime.shutdown_timeout(Duration::from_secs(5));
    })?;
    match start_error.recv() {
        Ok(error) => Err(error),
        Err(_) => Ok((Thread(Arc::new(jobs)), handle)),
    }
}
