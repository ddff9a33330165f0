//! Sparse item ids to the rows of an embedding matrix, through eviction, saving and loading.
//!
//! ```sh
//! cargo run --release --example embeddings
//! ```

use std::error::Error;

use hashaccel::{Device, Erase, Index, TableOptions};

const ROWS: usize = 10_000;

type Embedding = [f32; 8];

fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::auto()?;
    println!("Device: {device}");
    let mut random = fastrand::Rng::with_seed(1);
    let mut new_items = |count| Vec::from_iter((0..count).map(|_| random.u64(..)));

    // The matrix is the program's own, and the index gives out its rows.
    let mut matrix = vec![Embedding::default(); ROWS];
    let mut index =
        Index::with_options(&device, TableOptions::new().capacity(ROWS as u64).fixed())?;
    let items = new_items(ROWS);
    admit(&mut index, &mut matrix, &items)?;

    // Evicting an item frees its row.
    let (evicted, kept): (Vec<u64>, Vec<u64>) = items.iter().partition(|&item| item % 4 == 0);
    let mut freed = vec![0i64; evicted.len()];
    index.erase_with(&evicted, Erase::new().ids(&mut freed))?;

    // A snapshot keeps every row, and the gaps, on any device.
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("items.safetensors");
    index.save(&path)?;
    let mut index = Index::<u64>::load(&Device::open("cpu")?, &path)?;
    assert!(index.find(&evicted)?.iter().all(|&row| row == -1));

    // New items take the lowest free rows, so the matrix never grows.
    let arrivals = new_items(evicted.len());
    assert_eq!(admit(&mut index, &mut matrix, &arrivals)?, freed);
    let held = [kept, arrivals].concat();
    for (&item, row) in held.iter().zip(index.find(&held)?) {
        assert_eq!(matrix[row as usize], first_embedding(item));
    }
    println!("{} items have their own rows, {} of them reused", index.len()?, freed.len());
    Ok(())
}

/// Gives each item's row, and fills in the rows of the new ones.
fn admit(
    index: &mut Index<u64>,
    matrix: &mut [Embedding],
    items: &[u64],
) -> hashaccel::Result<Vec<i64>> {
    let (rows, is_new) = index.insert(items)?;
    for n in (0..items.len()).filter(|&n| is_new[n]) {
        matrix[rows[n] as usize] = first_embedding(items[n]);
    }
    Ok(rows)
}

fn first_embedding(item: u64) -> Embedding {
    item.to_le_bytes().map(|byte| byte as f32 / 255.0 - 0.5)
}
