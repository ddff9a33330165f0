//! Ids for the voxels of a point cloud, each voxel's points, and its neighbours.
//!
//! ```sh
//! cargo run --release --example voxels
//! ```

use hashaccel::{Columns, Device, Index, Result, group};

fn main() -> Result<()> {
    let device = Device::auto()?;
    println!("Device: {device}");
    // The lattice points in a ball: OEIS A000605.
    for (radius, voxels) in [(10, 4169), (30, 113_081)] {
        let cloud = ball(radius);
        let [x, y, z] = [0, 1, 2]
            .map(|axis| Vec::from_iter(cloud.iter().map(|point| point[axis].round() as i32)));

        // Three columns are the same keys as an array of [i32; 3].
        let mut index = Index::<[i32; 3]>::new(&device)?;
        let (ids, _) = index.insert(&Columns::new(&x).and(&y).and(&z))?;
        assert_eq!(index.len()?, voxels);

        // Groups come in the order of the ids: `rows[offsets[id]..offsets[id + 1]]` are a voxel's points.
        let points = group(&device, &ids)?;
        assert!(points.offsets.into_iter().eq((0..=voxels as i64).map(|id| 8 * id)));

        // Each line of voxels along z has one at its top, which has no neighbour above.
        let (cells, _) = index.keys()?;
        let above = index.find(&Vec::from_iter(cells.iter().map(|&[x, y, z]| [x, y, z + 1])))?;
        let tops = above.iter().filter(|&&id| id < 0).count();
        assert_eq!(tops, cells.iter().filter(|cell| cell[2] == 0).count());
        println!(
            "Radius {radius}: {} points in {voxels} voxels, {tops} of them on top",
            cloud.len()
        );
    }
    Ok(())
}

/// Eight points around each lattice point of a ball, in no order.
fn ball(radius: i32) -> Vec<[f32; 3]> {
    let (mut random, mut points) = (fastrand::Rng::with_seed(1), Vec::new());
    let side = 2 * radius + 1;
    for n in 0..side.pow(3) {
        let centre = [n / side / side, n / side % side, n % side].map(|x| x - radius);
        if centre.iter().map(|x| x * x).sum::<i32>() <= radius * radius {
            points.extend(
                [centre; 8].map(|centre| centre.map(|x| x as f32 + 0.9 * (random.f32() - 0.5))),
            );
        }
    }
    random.shuffle(&mut points);
    points
}
