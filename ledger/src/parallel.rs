//! Spreads a list of similar tasks over the cores.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// With more threads than this, work that is mostly system calls only contends.
const MAX_THREADS: usize = 8;
/// Starting a thread costs about as much as handling this many small files.
const BATCH: usize = 32;

/// The number of cores. It is cached, since finding it reads several files.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Runs `help` on the other cores while this thread runs `lead`. Returns all results.
pub fn share<T: Send>(help: impl Fn() -> T + Sync, lead: impl FnOnce() -> T) -> Vec<T> {
    with_helpers(cores().min(MAX_THREADS) - 1, help, lead)
}

fn with_helpers<T: Send>(count: usize, help: impl Fn() -> T + Sync, lead: impl FnOnce() -> T) -> Vec<T> {
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (0..count).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, &help)).collect();
        let own = lead();
        let joined = helpers.into_iter().map(|helper| helper.join());
        joined.map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).chain([own]).collect()
    })
}

/// The results are in the order of `items`.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    map_on(if items.len() > BATCH { cores() } else { 1 }, items, work)
}

/// Like [`map`], for work that mostly waits for the disk.
pub fn map_waiting<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    map_on(MAX_THREADS, items, work)
}

fn map_on<T: Sync, R: Send>(threads: usize, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let helpers = (threads.min(MAX_THREADS) - 1).min(items.len() / BATCH);
    let next = AtomicUsize::new(0);
    let run_batches = || {
        let starts = std::iter::repeat_with(|| next.fetch_add(BATCH, Ordering::Relaxed));
        let batch = |start: usize| (start, items[start..].iter().take(BATCH).map(&work).collect::<Vec<_>>());
        starts.take_while(|start| *start < items.len()).map(batch).collect::<Vec<_>>()
    };
    let mut batches: Vec<_> = with_helpers(helpers, run_batches, run_batches).into_iter().flatten().collect();
    batches.sort_unstable_by_key(|(start, _)| *start);
    batches.into_iter().flat_map(|(_, results)| results).collect()
}
