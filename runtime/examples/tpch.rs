//! TPC-H queries 1 and 4 at scale 1: a GROUP BY with sums, and a semi join.
//!
//! ```sh
//! cargo run --release --example tpch
//! ```

use hashaccel::{
    Columns, Device, Insert, JoinKind, JoinOptions, JoinTable, Map, OnDuplicate, Probe, Result,
};
use tpchgen::generators::{LineItemGenerator, OrderGenerator};

#[derive(Default)]
struct Lines {
    order: Vec<i64>,
    quantity: Vec<i64>,
    return_flag: Vec<u8>,
    status: Vec<u8>,
    /// Query 1's WHERE: shipped by 1998-09-02.
    is_shipped: Vec<bool>,
    /// Query 4's WHERE: received after the date promised.
    is_late: Vec<bool>,
}

fn main() -> Result<()> {
    let device = Device::auto()?;
    println!("Device: {device}");
    let mut lines = Lines::default();
    for line in LineItemGenerator::new(1.0, 1, 1).iter() {
        lines.order.push(line.l_orderkey);
        lines.quantity.push(line.l_quantity);
        lines.return_flag.push(line.l_returnflag.as_bytes()[0]);
        lines.status.push(line.l_linestatus.as_bytes()[0]);
        lines.is_shipped.push(line.l_shipdate.to_ymd() <= (98, 9, 2));
        lines.is_late.push(line.l_commitdate < line.l_receiptdate);
    }
    query_1(&device, &lines)?;
    query_4(&device, &lines)
}

/// The count and total quantity of shipped lines, by return flag and status.
fn query_1(device: &Device, lines: &Lines) -> Result<()> {
    let keys = Columns::new(&lines.return_flag).and(&lines.status);
    let shipped = || Insert::new().mask(&lines.is_shipped);
    let mut counts = Map::<[u8; 2], i64>::new(device)?;
    counts.count_with(&keys, shipped())?;
    let mut sums = Map::<[u8; 2], i64>::new(device)?;
    sums.insert_with(&keys, &lines.quantity, shipped().on_duplicate(OnDuplicate::Sum))?;

    let (mut groups, _) = counts.items()?;
    groups.sort();
    let (counts, sums) = (counts.find(&groups)?.0, sums.find(&groups)?.0);
    println!("Query 1: lines {counts:?}, quantities {sums:?}");
    assert_eq!(groups, [*b"AF", *b"NF", *b"NO", *b"RF"]);
    assert_eq!(counts, [1_478_493, 38_854, 2_920_374, 1_478_870]);
    assert_eq!(sums, [37_734_107, 991_417, 74_476_040, 37_719_753]);
    Ok(())
}

/// The orders of one quarter that have a late line, counted by priority.
fn query_4(device: &Device, lines: &Lines) -> Result<()> {
    let (mut orders, mut priorities, mut in_quarter) = (Vec::new(), Vec::new(), Vec::new());
    for order in OrderGenerator::new(1.0, 1, 1).iter() {
        // A short string is a key like any other, once it is padded.
        let (text, mut priority) = (order.o_orderpriority.as_bytes(), [b' '; 15]);
        priority[..text.len()].copy_from_slice(text);
        orders.push(order.o_orderkey);
        priorities.push(priority);
        in_quarter.push(matches!(order.o_orderdate.to_ymd(), (93, 7..=9, _)));
    }
    let late =
        JoinTable::with_options(device, &lines.order, JoinOptions::new().mask(&lines.is_late))?;
    let rows =
        late.probe_with(&orders, JoinKind::Semi, Probe::new().mask(&in_quarter))?.left_rows()?;
    let mut counts = Map::<[u8; 15], u32>::new(device)?;
    counts.count(&Vec::from_iter(rows.iter().map(|&row| priorities[row as usize])))?;

    let (mut groups, _) = counts.items()?;
    groups.sort();
    let (counts, _) = counts.find(&groups)?;
    println!("Query 4: orders {counts:?}");
    assert_eq!(counts, [10_594, 10_476, 10_410, 10_556, 10_487]);
    Ok(())
}
