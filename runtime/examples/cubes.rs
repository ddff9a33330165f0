//! Breadth-first search of Rubik's cubes: all of the 2x2x2, and the 3x3x3 to depth 6.
//!
//! ```sh
//! cargo run --release --example cubes
//! ```

use hashaccel::{Device, Result, Set};

/// Where a sticker is. The pieces' centres lie at -2, 0 and 2, so one coordinate is ±3.
type Point = [i32; 3];

/// For each sticker's place, the place that a turn takes it to.
type Turn = Vec<u8>;

fn main() -> Result<()> {
    let device = Device::auto()?;
    println!("Device: {device}");

    // A 2x2x2 cube is the corners. One stays put, so only three faces turn.
    let counts = search::<8>(&device, &[1], usize::MAX)?;
    println!("2x2x2, states at each depth: {counts:?}");
    assert_eq!(counts, [1, 9, 54, 321, 1847, 9992, 50136, 227536, 870072, 1887748, 623800, 2644]);

    let counts = search::<20>(&device, &[1, -1], 6)?;
    println!("3x3x3, states at each depth: {counts:?}");
    assert_eq!(counts, [1, 18, 243, 3240, 43239, 574908, 7618438]); // OEIS A080601
    Ok(())
}

/// Counts the states at each depth. A state is the place of one sticker of each piece.
fn search<const PIECES: usize>(device: &Device, sides: &[i32], depth: usize) -> Result<Vec<usize>> {
    let (turns, solved) = (turns(sides), solved());
    let mut seen = Set::<[u8; PIECES]>::new(device)?;
    let (mut frontier, mut counts) = (vec![std::array::from_fn(|piece| solved[piece])], vec![1]);
    seen.insert(&frontier)?;
    while counts.len() <= depth {
        let mut next = Vec::new();
        for states in frontier.chunks(100_000) {
            let mut children = Vec::with_capacity(states.len() * turns.len());
            for state in states {
                children.extend(turns.iter().map(|turn| state.map(|place| turn[place as usize])));
            }
            // Of equal children, only the first is new.
            let is_new = seen.insert(&children)?;
            next.extend(children.into_iter().zip(is_new).filter(|row| row.1).map(|row| row.0));
        }
        if next.is_empty() {
            break;
        }
        counts.push(next.len());
        frontier = next;
    }
    Ok(counts)
}

/// Every place for a sticker.
fn places() -> Vec<Point> {
    let face = |axis| {
        (0..18).map(move |n| {
            let mut point = [n / 9 * 6 - 3, n / 3 % 3 * 2 - 2, n % 3 * 2 - 2];
            point.rotate_right(axis);
            point
        })
    };
    (0..3).flat_map(face).collect()
}

/// The place of one sticker of each corner, and then of each edge.
fn solved() -> Vec<u8> {
    let piece = |point: &Point| point.map(|x| x.clamp(-2, 2));
    let mut stickers = Vec::from_iter(places().into_iter().zip(0..));
    stickers.sort_by_key(|(point, _)| (point.iter().filter(|&&x| x == 0).count(), piece(point)));
    stickers.dedup_by_key(|(point, _)| piece(point));
    stickers.into_iter().map(|(_, place)| place).collect()
}

/// One, two and three quarter turns of the faces on these sides of each axis.
fn turns(sides: &[i32]) -> Vec<Turn> {
    let (places, mut turns) = (places(), Vec::new());
    for (axis, side) in (0..3).flat_map(|axis| sides.iter().map(move |side| (axis, side))) {
        let (a, b, mut points) = ((axis + 1) % 3, (axis + 2) % 3, places.clone());
        for _ in 0..3 {
            for point in points.iter_mut().filter(|point| point[axis] * side > 0) {
                (point[a], point[b]) = (-point[b], point[a]);
            }
            let place = |point| places.iter().position(|place| place == point).unwrap() as u8;
            turns.push(points.iter().map(place).collect());
        }
    }
    turns
}
