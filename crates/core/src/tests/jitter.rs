use std::cell::OnceCell;
use std::collections::HashSet;
use std::sync::mpsc::{Sender, channel};
use std::thread;

use crate::jitter::Jitter;

fn draw(most: u64) -> u64 {
    Jitter::default().up_to(most)
}

#[test]
fn unseeded_draws_repeat_neither_on_one_thread_nor_across_threads() {
    let threads = [(); 4].map(|()| thread::spawn(|| [(); 100].map(|()| draw(u64::MAX))));
    let draws: HashSet<_> = threads.into_iter().flat_map(|it| it.join().unwrap()).collect();
    assert_eq!(draws.len(), 400);
}

#[test]
fn unseeded_draws_cover_the_range_evenly() {
    let mut counts = [0; 10];
    (0..100_000).for_each(|_| counts[draw(9) as usize] += 1);
    // That is seven standard deviations.
    assert!(counts.iter().all(|count| (9_335..=10_665).contains(count)), "{counts:?}");
}

#[test]
fn unseeded_draw_works_while_the_thread_exits() {
    struct DrawOnDrop(Sender<u64>);

    impl Drop for DrawOnDrop {
        fn drop(&mut self) {
            self.0.send(draw(9)).unwrap();
        }
    }

    thread_local!(static KEPT: OnceCell<DrawOnDrop> = const { OnceCell::new() });
    let (sender, drawn) = channel();
    thread::spawn(|| {
        // This is used first, so it is dropped after any thread-local that the draw below sets up.
        KEPT.with(|kept| _ = kept.set(DrawOnDrop(sender)));
        draw(9);
    });
    assert!(drawn.recv().unwrap() <= 9);
}
