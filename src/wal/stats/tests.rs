use proptest::prelude::*;
use rand::{Rng, RngExt, SeedableRng};
use rand_xoshiro::SplitMix64;

use super::*;
use crate::wal::{PAGE, PgVersion};

/// A body with one block, which has an image and no data.
fn body_with_image(image: &[u8], flags: u8) -> Vec<u8> {
    let length = (image.len() as u16).to_ne_bytes();
    [
        &[0, 0x10, 0, 0][..],
        &length,
        &[0, 0, flags],
        &[0; 16],
        image,
    ]
    .concat()
}

fn count(bodies: impl IntoIterator<Item = Vec<u8>>, spacing: Size) -> Stats {
    let mut counter = Counter::new(Identity::synthetic(PgVersion::V18, 1), Span::ALL, spacing);
    let mut start = Lsn(1 << 24);
    for body in bodies {
        let header = RecordHeader::without_effect((HEADER + body.len()) as u32).linked(start, 0);
        let end = start + Size(record::padded(header.length()));
        counter.whole_record(Span { start, end }, &header, &body);
        start = end;
    }
    counter.stats
}

#[test]
fn a_sample_is_within_its_error_of_compressing_every_image() {
    let bodies = || {
        let mut rng = SplitMix64::seed_from_u64(1);
        (0..3000).map(move |_| {
            let mut page = vec![0; rng.random_range(100..=PAGE)];
            let noisy = if rng.random_bool(0.1) { page.len() } else { 50 };
            rng.fill_bytes(&mut page[..noisy]);
            body_with_image(&page, 0)
        })
    };
    let all = count(bodies(), Size::ZERO).bytes_with_compression();
    let sampled = count(bodies(), Size::kib(32)).bytes_with_compression();
    for (all, sampled) in all.into_iter().zip(sampled) {
        assert_eq!(all.error, Size::ZERO);
        assert!(
            all.size.0.abs_diff(sampled.size.0) <= sampled.error.0,
            "{all:?} {sampled:?}"
        );
        assert!(sampled.error.0 < all.size.0 / 3, "{sampled:?}");
    }
}

#[test]
fn an_image_that_cannot_be_unpacked_leaves_no_figure_for_compression() {
    let stats = count([body_with_image(&[0xFF; 100], 0x10)], Size::ZERO);
    assert_eq!(stats.first_undecoded, Some(Lsn(1 << 24)));
    assert_eq!(stats.stream_shares(), None);
}

proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn no_body_panics(
        bytes in prop::collection::vec(any::<u8>(), 1..60),
        flags: u8,
        cut in 0..40usize,
    ) {
        let with_image = body_with_image(&bytes, flags);
        let cut_short = with_image[..cut.min(with_image.len())].to_vec();
        prop_assert_eq!(count([bytes, with_image, cut_short], Size::ZERO).total().records, 3);
    }
}
