//! Shares a list of jobs among the cores.

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;

use crate::sys;
use crate::values::failure::Result;

/// Beyond this the disk is the limit, and each thread holds files open.
const MAX_THREADS: usize = 8;

pub fn threads() -> usize {
    sys::cores().min(MAX_THREADS)
}

/// Does the jobs numbered below `count`, and returns their results in order. Those after a failure may be missing.
///
/// Each thread has a clone of `state`. It takes consecutive jobs for as long as it can, so that what one
/// job has opened serves the next.
pub fn on_every_core<S: Clone + Sync, T: Send + Sync>(
    count: usize,
    state: &S,
    job: impl Fn(&mut S, usize) -> Result<T> + Sync,
) -> Vec<Result<T>> {
    let threads = threads().min(count).max(1);
    let share = |thread| count * thread / threads..count * (thread + 1) / threads;
    let shares = Mutex::new((0..threads).map(share).collect::<Vec<_>>());
    let shares = || shares.lock().unwrap_or_else(PoisonError::into_inner);
    let next = |thread| take(&mut shares(), thread);
    let results: Vec<_> = (0..count).map(|_| OnceLock::new()).collect();
    let work = |thread| {
        let mut state = state.clone();
        while let Some(index) = next(thread) {
            if results[index]
                .get_or_init(|| job(&mut state, index))
                .is_err()
            {
                // An earlier job may fail too, so only the later ones are needless.
                for share in shares().iter_mut() {
                    share.end = share.end.min(index);
                }
            }
        }
    };
    thread::scope(|scope| {
        // The share of a thread that cannot be started is taken by the others.
        for thread in 1..threads {
            let _ = thread::Builder::new().spawn_scoped(scope, move || work(thread));
        }
        work(0);
    });
    let results = results.into_iter();
    results.map_while(OnceLock::into_inner).collect()
}

/// A thread that has done its own share takes over the later half of the largest.
fn take(shares: &mut [Range<usize>], thread: usize) -> Option<usize> {
    if shares[thread].is_empty() {
        let largest = shares.iter_mut().max_by_key(|share| share.len())?;
        let half = largest.start + largest.len() / 2..largest.end;
        largest.end = largest.end.min(half.start);
        shares[thread] = half;
    }
    shares[thread].next()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::values::failure::Failure;

    #[test]
    fn one_thread_alone_does_every_job_once() {
        let mut shares = [0..3, 3..7, 7..8];
        let mut done: Vec<_> = std::iter::from_fn(|| take(&mut shares, 1)).collect();
        assert_eq!(done[..4], [3, 4, 5, 6]);
        done.sort();
        assert_eq!(done, Vec::from_iter(0..8));
    }

    #[test]
    fn the_earliest_failure_is_returned_whichever_is_met_first() {
        for first in 0..40 {
            let job = |_: &mut (), index| match index < first {
                true => Ok(index),
                false => Err(Failure::failed(index)),
            };
            let expected: Vec<_> = (0..=first).map(|index| job(&mut (), index)).collect();
            assert_eq!(on_every_core(40, &(), job)[..=first], expected);
            assert_eq!(on_every_core(first, &(), job), expected[..first]);
        }
    }
}
