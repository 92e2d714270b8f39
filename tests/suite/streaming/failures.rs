//! Whatever fails, the stream ends with a clear error and gives its memory back.

use super::*;
use crate::common::private_devices;

/// Fails at `place`, by a panic or an error.
fn fail(place: &str, chosen: &str, panics: bool) -> Result<(), BoxError> {
    match place == chosen {
        true if panics => panic!("the {place} broke"),
        true => Err(format!("the {place} broke").into()),
        false => Ok(()),
    }
}

#[test]
fn an_error_or_a_panic_anywhere_ends_an_endless_stream() {
    let devices = private_devices(2);
    let places = [
        ("source", "while reading indices 12..14"),
        ("state", "while making the state of"),
        ("work", "while working on indices 12..14"),
        ("sink", "while writing indices 12..14"),
        ("report", "while reporting progress"),
    ];
    for ((chosen, during), case) in places.into_iter().flat_map(|at| (0..4).map(move |n| (at, n))) {
        let (panics, in_order) = (case % 2 == 0 || chosen == "report", case < 2);
        let at = |place, rows: Range<usize>| match rows.start {
            12 => fail(place, chosen, panics),
            _ => Ok(()),
        };
        let source = rows(1 << 40, in_order, |rows| at("source", rows));
        let sink = rows(1 << 40, in_order, |rows| at("sink", rows));
        let result = devices.try_map_chunks(
            &source,
            &sink,
            Chunks::axis(0).size(2).progress(|done, _| at("report", done..done).unwrap()),
            |device| if *device == devices[1] { fail("state", chosen, panics) } else { Ok(()) },
            |_, x, indices| at("work", indices).map(|()| x),
        );
        assert!(matches!(result, Err(Error::Streaming { .. })), "{result:?}");
        let message = fails_with(result, &["map_chunks", during, &format!("the {chosen} broke")]);
        assert_eq!(message.contains("panicked"), panics, "{message}");
        assert!(devices.iter().all(|device| device.memory().live_bytes == 0), "{message}");
    }
}

#[test]
fn this_crates_errors_come_back_as_they_are() {
    let (x, mut y) = (counting(&device(), &[6, 2]), counting(&device(), &[6, 2]));
    let result = devices().map_chunks(&x, &mut y, Chunks::axis(0), |_| Ok(()), |_, x| x.flip(2));
    assert!(matches!(result, Err(Error::InvalidAxis { op: "flip", .. })), "{result:?}");
    let init = |device: &Device| DeviceArray::from_slice(device, [2], &[1]);
    let result = devices().map_chunks(&x, &mut y, Chunks::axis(0), init, |_, x| x);
    assert!(matches!(result, Err(Error::ShapeMismatch { op: "from_slice", .. })), "{result:?}");
}

#[test]
fn bad_chunks_and_shapes_are_explained_and_write_nothing() {
    let (x, mut y) = (counting(&device(), &[6, 2]), counting(&device(), &[6, 3]));
    let mut run = |chunks| devices().map_chunks(&x, &mut y, chunks, |_| Ok(()), |_, x| x - 1);
    fails_with(run(Chunks::axis(2)), &["axis 2 is out of range"]);
    fails_with(run(Chunks::axis(1)), &["[6, 2] and [6, 3]", "sink_axis"]);
    fails_with(run(Chunks::axis(0).size(0)), &["must not be 0"]);
    fails_with(run(Chunks::axis(0).halo(usize::MAX, Pad::Edge)), &["over the limit"]);
    fails_with(run(Chunks::axis(0).size(usize::MAX)), &["[6, 2] and [6, 3]", "indices 0..6"]);
    assert_eq!(y.to_vec().unwrap(), Vec::from_iter(0..18));
    fails_with(x.read_region(&[0..7, 0..2], &mut [0; 14]), &["not within shape [6, 2]"]);
    fails_with(x.read_region(&[0..6, 0..2], &mut [0; 11]), &["12 elements"]);
}
