//! Keys and values of any width, and keys as columns.

use hashaccel::{Columns, Device, Index, OnDuplicate, RowMask, TableOptions};

use super::shape::{Shape, drawn, each, maybe_mask, seeded};
use super::subject::{Rows, Subject};
use crate::{Outcome, list_cases, same_rows};

list_cases!("tables::widths":
    quick [
        twelve_byte_keys_given_twice_are_stored_once,
        odd_widths_and_the_widest_equal_the_model,
        columns_with_nulls_mean_their_packed_form,
    ]
    long [keys_that_differ_in_any_one_byte_are_distinct, widths_around_every_word_equal_the_model]
);

fn twelve_byte_keys_given_twice_are_stored_once(device: &Device) -> Outcome {
    let keys = Vec::from_iter((0..1000).map(|i| [i, -i, 7])).repeat(2);
    let mut index = Index::<[i32; 3]>::with_options(device, seeded(1))?;
    let (ids, new) = index.insert(&keys)?;
    same_rows("ids", &ids, &Vec::from_iter((0..2000).map(|row| row % 1000)))?;
    same_rows("new", &new, &Vec::from_iter((0..2000).map(|row| row < 1000)))?;
    same_rows("each id's key", &index.keys()?.0, &keys[..1000])?;

    let [x, y, z] = [0, 1, 2].map(|field| Vec::from_iter(keys.iter().map(|key| key[field])));
    same_rows("the ids of columns", &index.find(&Columns::new(&x).and(&y).and(&z))?, &ids)
}

/// One of each call, through growth.
fn exercise(device: &Device, shape: Shape) -> Outcome {
    let mut subject = Subject::new(device, shape, seeded(2), 2)?;
    let random = &mut subject.random.fork();
    let last = if shape.is_map() { OnDuplicate::Last } else { OnDuplicate::Any };
    for (on_duplicate, varied) in [(OnDuplicate::First, false), (last, true), (last, true)] {
        let (keys, mask) = (drawn(random, 301, 400), maybe_mask(random, 301));
        let rows = Rows { mask: mask.as_deref(), on_duplicate, varied, ..Rows::new(&keys) };
        subject.insert(rows)?;
        subject.find(Rows { keys: &drawn(random, 301, 400), ..rows })?;
        subject.erase(Rows { keys: &drawn(random, 301, 800), ..rows })?;
    }
    subject.find_all()?;
    subject.export()
}

fn odd_widths_and_the_widest_equal_the_model(device: &Device) -> Outcome {
    let shapes = [Shape::map(1, 1), Shape::index(6), Shape::set(33), Shape::map(256, 255)];
    each(&shapes, |shape| exercise(device, shape))
}

fn widths_around_every_word_equal_the_model(device: &Device) -> Outcome {
    let widths = [2, 3, 5, 7, 9, 11, 13, 16, 17, 20, 24, 31, 32, 36, 63, 64, 65, 128, 253, 256];
    let maps = widths.iter().zip(widths.iter().cycle().skip(7)).map(|(&k, &v)| Shape::map(k, v));
    let others = [
        Shape::map(4, 12),
        Shape::map(8, 256),
        Shape::map(16, 8),
        Shape::map(3, 5),
        Shape::set(2),
        Shape::set(9),
        Shape::index(1),
        Shape::index(32),
        Shape::index(255),
    ];
    each(&Vec::from_iter(maps.chain(others)), |shape| exercise(device, shape))
}

/// With a constant hash, only the comparison of keys tells them apart.
fn keys_that_differ_in_any_one_byte_are_distinct(device: &Device) -> Outcome {
    each(&[9, 16, 20, 32, 67, 256].map(Shape::index), |shape| {
        let width = shape.key_bytes as u64;
        let keys = Vec::from_iter((0..width).chain([width - 1, (width - 1) | 256, u64::MAX]));
        for options in [TableOptions::new().constant_hash(3), seeded(3)] {
            let mut subject = Subject::new(device, shape, options, 3)?;
            subject.insert_and_find(&keys)?;
            subject.erase(Rows::new(&keys[..keys.len() / 2]))?;
            subject.find(Rows::new(&keys))?;
        }
        Ok(())
    })
}

fn columns_with_nulls_mean_their_packed_form(device: &Device) -> Outcome {
    // A null is not a zero, and what lies under it does not count.
    let (x, y) = ([7u8, 9, 0, 0, 7], [1u16, 1, 1, 1, 5]);
    let keys = Columns::new(&x).validity(RowMask::bitmap(&[0b0110_0000u8], 3));
    let keys = keys.and(&y).validity(&[true, true, true, false, false]);
    let mut index = Index::<[u8; 4]>::with_options(device, seeded(4))?;
    same_rows("ids", &index.insert(&keys)?.0, &[0, 0, 1, 2, 3])?;
    let packed = [[0, 1, 0, 0b01], [0, 1, 0, 0], [0, 0, 0, 0b10], [0, 0, 0, 0b11]];
    same_rows("the packed keys", &index.keys()?.0, &packed)?;

    let shapes = [
        Shape::index(0).with_nulls(&[4]),
        Shape::map(0, 4).with_nulls(&[8, 1, 2]),
        Shape::set(0).with_nulls(&[1, 2, 1, 1, 3, 1, 1, 1, 4]),
        Shape::index(0).with_nulls(&[1; 32]),
    ];
    each(&shapes, |shape| exercise(device, shape))
}
