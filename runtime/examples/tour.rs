//! The main job, on the best device: tables over TPC-H, then attention masked by their ids.
//!
//! ```sh
//! cargo run --release --example tour
//! HASHACCEL_DEVICE=vulkan cargo run --release --example tour
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use hashaccel::{
    Attention, Buffer, Device, Find, Index, Insert, Map, Mask, Plan, Tensor, TensorMut,
};
use tpchgen::generators::{LineItemGenerator, OrderGenerator};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// The sizes of the attention step.
const LINES: usize = 8192;
const HEADS: usize = 4;
const SIZE: usize = 64;

/// The columns that the tour uses.
#[derive(Default)]
struct Tpch {
    line_orders: Vec<i64>,
    line_parts: Vec<[u32; 2]>,
    order_keys: Vec<i64>,
}

fn main() -> ExitCode {
    let Err(error) = tour() else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn tour() -> Result {
    let device = Device::auto()?;
    println!("Device: {device}");
    println!("Generating TPC-H at scale 1...");
    let tpch = generate();
    check("6,001,215 lines", tpch.line_orders.len() == 6_001_215)?;

    number_the_pairs(&device, &tpch)?;
    let order_rows = look_up_orders(&device, &tpch)?;
    attend_within_orders(&device, &order_rows)?;
    println!("\nEvery result is right.");
    Ok(())
}

fn generate() -> Tpch {
    let mut tpch = Tpch::default();
    for line in LineItemGenerator::new(1.0, 1, 1).iter() {
        tpch.line_orders.push(line.l_orderkey);
        tpch.line_parts.push([line.l_partkey as u32, line.l_suppkey as u32]);
    }
    tpch.order_keys.extend(OrderGenerator::new(1.0, 1, 1).iter().map(|order| order.o_orderkey));
    tpch
}

/// An `Index` gives each distinct key an id, in order of first appearance.
fn number_the_pairs(device: &Device, tpch: &Tpch) -> Result {
    println!("\nIndex: an id for each line's (part, supplier)");
    let pairs = Buffer::from_slice(device, &tpch.line_parts)?;
    let mut ids = Buffer::<i64>::zeros(device, pairs.len())?;
    let index = timed(device, "insert, growing from empty", pairs.len(), || {
        let mut index = Index::<[u32; 2]>::new(device)?;
        index.insert_with(&pairs, Insert::new().ids(&mut ids))?;
        Ok(index)
    })?;

    // Each id is either the next one, or that of an equal pair.
    let mut seen = Vec::new();
    let in_order = tpch.line_parts.iter().zip(ids.to_vec()?).all(|(pair, id)| {
        seen.extend((id == seen.len() as i64).then_some(pair));
        seen.get(id as usize) == Some(&pair)
    });
    check("ids in order of first appearance", in_order)?;
    check("799,541 distinct pairs", index.len()? == 799_541 && seen.len() == 799_541)
}

/// A `Map` from an order's key to its row joins each line to its order.
fn look_up_orders(device: &Device, tpch: &Tpch) -> Result<Buffer<i32>> {
    println!("\nMap: each line's row in the orders");
    let orders = tpch.order_keys.len();
    let keys = Buffer::from_slice(device, &tpch.order_keys)?;
    let rows = Buffer::from_slice(device, &Vec::from_iter(0..orders as i32))?;
    let map = timed(device, "insert", orders, || {
        let mut map = Map::<i64, i32>::with_capacity(device, orders as u64)?;
        map.insert_with(&keys, &rows, Insert::new())?;
        Ok(map)
    })?;

    let lines = Buffer::from_slice(device, &tpch.line_orders)?;
    let mut order_rows = Buffer::zeros(device, lines.len())?;
    timed(device, "find", lines.len(), || {
        map.find_with(&lines, Find::new().values(&mut order_rows).missing(-1))
    })?;

    let key_at = |row: i32| tpch.order_keys.get(row as usize);
    let found = order_rows.to_vec()?.into_iter().map(key_at);
    check("1,500,000 orders", map.len()? == 1_500_000)?;
    check("every line found its own order", found.eq(tpch.line_orders.iter().map(Some)))?;
    Ok(order_rows)
}

/// The orders' rows, still on the device, are the segments of a mask.
fn attend_within_orders(device: &Device, order_rows: &Buffer<i32>) -> Result {
    println!("\nAttention: each line over the lines of its order ({HEADS} heads of size {SIZE})");
    let shape = [1, HEADS, LINES, SIZE];
    let mut random = fastrand::Rng::with_seed(1);
    let inputs = [(); 3]
        .map(|()| Vec::from_iter((0..HEADS * LINES * SIZE).map(|_| 4.0 * random.f32() - 2.0)));
    let upload = |which: usize| Buffer::from_slice(device, &inputs[which]);
    let buffers = [upload(0)?, upload(1)?, upload(2)?];
    let [q, k, v] = buffers.each_ref().map(|buffer| Tensor::new(buffer, shape));

    let segments = order_rows.slice(..LINES)?;
    let mut out = Buffer::<f32>::zeros(device, HEADS * LINES * SIZE)?;
    let plan = timed(device, "plan and forward", LINES, || {
        let plan = Plan::new(device, Mask::new().segments(segments, segments), shape, shape)?;
        Attention::new(q, k, v)
            .plan(&plan)
            .forward_into(device, TensorMut::new(&mut out, shape))?;
        Ok(plan)
    })?;
    let tiles = plan.tiles()?;
    let (skipped, all) = (tiles.empty, tiles.empty + tiles.partial + tiles.full);
    let share = 100.0 * skipped as f64 / all as f64;
    println!(
        "  skipped {skipped} of {all} tiles of {}x{} ({share:.1}%)",
        tiles.queries, tiles.keys
    );

    let mut orders = [0; LINES];
    order_rows.read(0, &mut orders)?;
    let error = error_against_f64(&inputs, &orders, &out.to_vec()?);
    check(&format!("an error under 1e-5 against f64 (it is {error:.1e})"), error < 1e-5)
}

/// The relative L2 distance of `out` from attention by its definition.
fn error_against_f64([q, k, v]: &[Vec<f32>; 3], orders: &[i32], out: &[f32]) -> f64 {
    let (mut error, mut norm) = (0.0, 0.0);
    for (head, line) in (0..HEADS).flat_map(|head| (0..LINES).map(move |line| (head, line))) {
        let at =
            |values: &[f32], line: usize, f: usize| values[(head * LINES + line) * SIZE + f] as f64;
        let product = |other| (0..SIZE).map(|f| at(q, line, f) * at(k, other, f)).sum::<f64>();
        let weight = |other| (other, (product(other) / (SIZE as f64).sqrt()).exp());
        let weights =
            Vec::from_iter((0..LINES).filter(|&other| orders[other] == orders[line]).map(weight));
        let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
        for f in 0..SIZE {
            let want: f64 =
                weights.iter().map(|&(other, weight)| weight / total * at(v, other, f)).sum();
            error += (at(out, line, f) - want).powi(2);
            norm += want * want;
        }
    }
    (error / norm).sqrt()
}

/// Runs `work` twice, since a GPU compiles its kernels on first use, and prints the second's rate.
fn timed<T>(
    device: &Device,
    what: &str,
    rows: usize,
    mut work: impl FnMut() -> hashaccel::Result<T>,
) -> Result<T> {
    work()?;
    device.wait()?;
    let start = Instant::now();
    let result = work()?;
    device.wait()?;
    let seconds = start.elapsed().as_secs_f64();
    let (milliseconds, rate) = (seconds * 1e3, rows as f64 / seconds);
    let (rate, unit) = if rate < 1e6 { (rate / 1e3, "k") } else { (rate / 1e6, "M") };
    println!("  {what}: {rows} rows in {milliseconds:.1} ms, {rate:.1} {unit} rows/s");
    Ok(result)
}

fn check(what: &str, holds: bool) -> Result {
    if !holds {
        return Err(format!("wrong result: expected {what}").into());
    }
    println!("  checked: {what}");
    Ok(())
}
