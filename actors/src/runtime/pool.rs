//! A small fixed set of threads for actors. It needs no actix `System`, and installs nothing global.

use std::{io, sync::Arc, thread::JoinHandle, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    task::LocalSet,
};
use tokio_util::sync::CancellationToken;

type Job = Box<dyn FnOnce() + Send>;

/// A thread that runs actors and other local tasks. The number of clones is its load.
#[derive(Clone)]
pub(crate) struct Thread(Arc<mpsc::UnboundedSender<Job>>);

impl Thread {
    /// Runs the future that `task` makes on this thread. The receiver fails if it panics or the pool stops first.
    pub fn run<F>(&self, task: impl FnOnce() -> F + Send + 'static) -> oneshot::Receiver<F::Output>
    where
        F: Future<Output: Send> + 'static,
    {
        let (reply, result) = oneshot::channel();
        let job = move || drop(tokio::task::spawn_local(async move { reply.send(task().await).ok() }));
        self.0.send(Box::new(job)).ok();
        result
    }
}

pub(crate) struct Pool {
    /// For the hub and the Fleet actor, so that no member can hold them up.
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

    /// Drops every task, and with them every connection.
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
    let (built, outcome) = std::sync::mpsc::channel();
    // The runtime is built on its own thread, because dropping one inside the caller's async code would panic.
    let handle = std::thread::Builder::new().name(name).spawn(move || {
        let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime,
            Err(error) => return drop(built.send(error)),
        };
        drop(built);
        let tasks = LocalSet::new();
        tasks.block_on(
            &runtime,
            stop.run_until_cancelled(async {
                while let Some(job) = inbox.recv().await {
                    job();
                }
            }),
        );
        let context = runtime.enter();
        drop((tasks, context));
        // A name lookup or an exec plugin cannot be interrupted.
        runtime.shutdown_timeout(Duration::from_secs(5));
    })?;
    match outcome.recv() {
        Ok(error) => Err(error),
        Err(_) => Ok((Thread(Arc::new(jobs)), handle)),
    }
}
