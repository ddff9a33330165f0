//! Draws the plans of a few masks: `cargo run --example plans > docs/plans.svg`.
//!
//! Queries run down each square and keys across. The tiles are the CPU's, so that the picture is the
//! same on every machine.

use std::fmt::Write;

use hashaccel::{Device, Mask, Plan, Tensor, Tile};

const TOKENS: usize = 4096;
/// The side of a square, the gap between two, and the lines of text above and below, in pixels.
const SIDE: usize = 160;
const GAP: usize = 16;
const ABOVE: usize = 32;
const BELOW: usize = 56;

const EMPTY: &str = "#eef1f4";
const COLOURS: [(Tile, &str, &str); 3] = [
    (Tile::Full, "#1f5fa8", "full: no mask test"),
    (Tile::Partial, "#f0a830", "partial: each pair tested"),
    (Tile::Scattered, "#8fd0b5", "scattered: kept keys gathered"),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut random = fastrand::Rng::with_seed(1);
    let positions: Vec<i32> = (0..TOKENS as i32).collect();
    let documents: Vec<i32> = positions
        .iter()
        .map(|at| [700, 2300, 2800].partition_point(|end| end <= at) as i32)
        .collect();
    let evictions: Vec<i32> =
        positions.iter().map(|&at| if at < 128 { i32::MAX } else { at + 768 }).collect();
    let blocks: Vec<bool> = (0..16 * 16).map(|_| random.u8(..4) == 0).collect();
    let bias: Vec<f32> = (0..TOKENS).map(|_| random.f32()).collect();
    let masks = [
        ("causal", Mask::new().causal()),
        ("documents", Mask::new().causal().segments(&documents, &documents)),
        ("window and first keys", Mask::new().spans(&positions, &evictions)),
        ("blocks", Mask::new().blocks(Tensor::new(&blocks, [16, 16]), [256, 256])),
        ("causal top-512", Mask::new().causal().top_k_by(512, Tensor::new(&bias, [TOKENS]))),
    ];

    let (width, height) = (masks.len() * (SIDE + GAP) + GAP, ABOVE + SIDE + BELOW);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' width='{width}' \
         font-family='sans-serif' font-size='12' fill='#24292f'>\n\
         <title>The tiles of five masks over {TOKENS} tokens</title>\n\
         <rect width='{width}' height='{height}' fill='white'/>\n"
    );
    let (device, shape) = (Device::open("cpu")?, [1, 1, TOKENS, 1]);
    for (place, (name, mask)) in masks.into_iter().enumerate() {
        draw(&mut svg, GAP + place * (SIDE + GAP), name, &Plan::new(&device, mask, shape, shape)?)?;
    }
    let key = COLOURS.map(|(_, colour, meaning)| (colour, meaning));
    for (place, (colour, meaning)) in
        [(EMPTY, "empty: never loaded")].iter().chain(&key).enumerate()
    {
        let (x, y) = (GAP + place * (SIDE + GAP), height - 22);
        writeln!(svg, "<rect x='{x}' y='{y}' width='12' height='12' fill='{colour}'/>")?;
        writeln!(svg, "<text x='{}' y='{}'>{meaning}</text>", x + 17, y + 10)?;
    }
    println!("{svg}</svg>");
    Ok(())
}

fn draw(
    svg: &mut String,
    x: usize,
    name: &str,
    plan: &Plan,
) -> Result<(), Box<dyn std::error::Error>> {
    let (tiles, map) = (plan.tiles()?, plan.tile_map(0, 0)?);
    let computed = 100.0 * (tiles.partial + tiles.full + tiles.listed) as f64;
    let share = computed / (map.rows() * map.columns()) as f64;
    writeln!(svg, "<text x='{x}' y='{}' font-weight='bold'>{name}</text>", ABOVE - 8)?;
    writeln!(svg, "<text x='{x}' y='{}'>{share:.0}% of the dense work</text>", ABOVE + SIDE + 16)?;
    // Inside, a unit is one tile.
    let [across, down] = [tiles.keys, tiles.queries].map(|size| TOKENS as f64 / size as f64);
    writeln!(
        svg,
        "<svg x='{x}' y='{ABOVE}' width='{SIDE}' height='{SIDE}' viewBox='0 0 {across:.2} {down:.2}' \
         preserveAspectRatio='none' shape-rendering='crispEdges'>\n\
         <rect width='{across:.2}' height='{down:.2}' fill='{EMPTY}'/>"
    )?;
    for (state, colour, _) in COLOURS {
        let mut path = String::new();
        for row in 0..map.rows() {
            let columns: Vec<_> =
                (0..map.columns()).filter(|&at| map.tile(row, at) == state).collect();
            for run in columns.chunk_by(|a, b| a + 1 == *b) {
                write!(path, "M{} {row}h{}v1H{0}z", run[0], run.len())?;
            }
        }
        if !path.is_empty() {
            writeln!(svg, "<path fill='{colour}' d='{path}'/>")?;
        }
    }
    Ok(writeln!(svg, "</svg>")?)
}
