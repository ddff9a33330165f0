//! A stream's cap on scratch.

use fastrand::Rng;
use hashaccel::{
    Attention, Device, ErrorKind, Gradients, Index, Insert, Map, OnDuplicate, Result, Set, Stream,
    TableOptions, Tensor, TensorMut,
};

use crate::{Outcome, Stop, list_cases, require, same_rows};

list_cases!("scratch":
    quick [
        a_cap_changes_no_answer_of_a_table,
        a_cap_changes_no_row_of_an_export,
        a_cap_changes_no_bit_of_attention,
        a_call_past_the_cap_names_it_and_changes_nothing,
        reserved_scratch_is_counted_for_its_stream_and_freed_by_a_cap,
        no_other_call_frees_reserved_scratch,
    ]
    long []
);

/// Skips the case if the backend has no cap.
pub(crate) fn capped(device: &Device, cap: Option<u64>) -> Outcome<Stream> {
    let stream = Stream::new(device)?;
    crate::inspected(stream.set_scratch_cap(cap))?;
    Ok(stream)
}

pub(crate) fn peak_within_cap(stream: &Stream) -> Outcome<u64> {
    let usage = stream.scratch_usage()?;
    require!(
        usage.held <= usage.peak && usage.cap.is_none_or(|cap| usage.peak <= cap),
        "{usage:?}"
    );
    Ok(usage.peak)
}

/// The bytes that a call says it needs, when it is refused.
pub(crate) fn needed<T>(result: Result<T>, cap: u64) -> Outcome<u64> {
    let Err(error) = result else { return Err(Stop::Failed(format!("{cap} bytes were enough"))) };
    let text = error.message();
    let bytes = text.split_once("at least ").and_then(|(_, rest)| rest.split(' ').next());
    let bytes = bytes.and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
    let names_cap = text.contains(&format!("cap is {cap};"));
    require!(error.kind() == ErrorKind::OutOfMemory && names_cap && bytes > cap, "{error:?}");
    Ok(bytes)
}

fn numbers(seed: u64, rows: usize, end: u32) -> Vec<u32> {
    let mut random = Rng::with_seed(seed);
    (0..rows).map(|_| random.u32(..end)).collect()
}

fn a_cap_changes_no_answer_of_a_table(device: &Device) -> Outcome {
    // Enough rows for a CPU to use its threads.
    let (keys, values) = (numbers(1, 33_000, 9000), numbers(2, 33_000, 50));
    let run = |cap| -> Outcome<_> {
        let stream = capped(device, cap)?;
        let mut index = Index::<u32>::new(&stream)?;
        let mut answers = index.insert(&keys[..9000])?.0;
        answers.extend(index.erase(&keys[..5000])?.into_iter().map(i64::from));
        answers.extend(index.insert(&keys)?.0);
        let (mut map, mut won) = (Map::<u32, u32>::new(&stream)?, vec![false; 9000]);
        let least = Insert::new().on_duplicate(OnDuplicate::Min).won(&mut won);
        map.insert_with(&keys[..9000], &values[..9000], least)?;
        answers.extend(won.into_iter().map(i64::from));
        answers.extend(map.find(&keys)?.0.into_iter().map(i64::from));
        peak_within_cap(&stream).map(|_| answers)
    };
    same_rows("an answer", &run(Some(40_000))?, &run(None)?)
}

fn a_cap_changes_no_row_of_an_export(device: &Device) -> Outcome {
    let (stream, keys) = (capped(device, None)?, numbers(6, 9000, u32::MAX));
    let (mut set, mut map) = (Set::<u32>::new(&stream)?, Map::<u32, [u32; 3]>::new(&stream)?);
    set.insert(&keys)?;
    map.insert(&keys, &Vec::from_iter(keys.iter().map(|&key| [key, 1, !key])))?;
    let (members, items) = (set.keys()?, map.items()?);
    stream.set_scratch_cap(Some(256))?;
    same_rows("a member", &set.keys()?, &members)?;
    let (keys, values) = map.items()?;
    same_rows("a key", &keys, &items.0)?;
    same_rows("a value", &values, &items.1)?;
    peak_within_cap(&stream)?;

    // These keys are unpacked too, 256 at a time.
    stream.set_scratch_cap(None)?;
    let mut padded = Set::<u16>::new(&stream)?;
    padded.insert(&Vec::from_iter(0..4000))?;
    let members = padded.keys()?;
    stream.set_scratch_cap(Some(1024 + 256))?;
    same_rows("a padded member", &padded.keys()?, &members)?;
    peak_within_cap(&stream).map(drop)
}

fn a_cap_changes_no_bit_of_attention(device: &Device) -> Outcome {
    let (shape, mut random) = ([1, 2, 130, 16], Rng::with_seed(5));
    let numbers = Vec::from_iter((0..shape.iter().product()).map(|_| random.f32() - 0.5));
    let x = Tensor::new(&numbers, shape);
    let run = |stream: &Stream| -> Result<Vec<u32>> {
        let (attention, mut dk) = (Attention::new(x, x, x), vec![0f32; numbers.len()]);
        let attended = attention.forward_with_stats(stream)?;
        let gradients = Gradients::new().dk(TensorMut::new(&mut dk, shape));
        attention.backward_into(stream, &attended, x, gradients)?;
        Ok(attended.out.iter().chain(&dk).map(|number| number.to_bits()).collect())
    };
    // The least that will do. Forward, and then each part of backward, may ask for more.
    let (stream, mut cap) = (capped(device, Some(0))?, 0);
    let short = loop {
        match run(&stream) {
            Ok(bits) if cap > 0 => break bits,
            refused => cap = needed(refused, cap)?,
        }
        stream.set_scratch_cap(Some(cap))?;
    };
    peak_within_cap(&stream)?;
    same_rows("a result", &short, &run(device.as_ref())?)
}

fn a_call_past_the_cap_names_it_and_changes_nothing(device: &Device) -> Outcome {
    // These keys are padded to 4 bytes, in scratch, at least 256 at a time.
    let (stream, keys) = (capped(device, Some(999))?, Vec::from_iter(0..1000u16));
    let mut set = Set::<u16>::new(&stream)?;
    let bytes = needed(set.insert(&keys), 999)?;
    require!(bytes == 1024 && set.is_empty()?, "it needs {bytes} bytes, or has added keys");
    stream.set_scratch_cap(Some(12_000))?;
    set.insert(&keys)?;
    // What the insert left behind makes way for 256 of these.
    Set::<[u8; 43]>::new(&stream)?.contains(&[[0; 43]; 256])?;
    let (peak, held) = (peak_within_cap(&stream)?, stream.scratch_usage()?.held);
    require!(peak >= 11_264 && held < 400, "the peak is {peak}, and {held} bytes are held");
    same_rows("found", &set.contains(&keys)?, &[true; 1000])
}

fn reserved_scratch_is_counted_for_its_stream_and_freed_by_a_cap(device: &Device) -> Outcome {
    let (stream, other) = (capped(device, None)?, capped(device, None)?);
    let set = Set::<u16>::new(&stream)?;
    let bytes = set.scratch_bytes(50_000)?;
    set.reserve_scratch(50_000)?;
    let state = |stream: &Stream| stream.scratch_usage().map(|it| (it.cap, it.held, it.peak));
    same_rows(
        "the usage",
        &[state(&stream)?, state(&other)?],
        &[(None, bytes, bytes), (None, 0, 0)],
    )?;
    stream.set_scratch_cap(Some(0))?;
    same_rows("the usage", &[state(&stream)?], &[(Some(0), 0, 0)])?;
    stream.set_scratch_cap(Some(260_000))?;
    set.reserve_scratch(50_000)?;
    require!(peak_within_cap(&stream)? >= 200_000, "no room was reserved for padded keys");
    Ok(())
}

fn no_other_call_frees_reserved_scratch(device: &Device) -> Outcome {
    const LEFT: u64 = 960;
    let stream = capped(device, None)?;
    let fixed = Set::<u32>::with_options(&stream, TableOptions::new().capacity(1000).fixed())?;
    // Enough rows for a CPU to use its threads.
    let reserved = fixed.scratch_bytes(33_000)?;
    stream.set_scratch_cap(Some(reserved + LEFT))?;
    fixed.reserve_scratch(33_000)?;
    // These keys are padded to 4 bytes, in scratch.
    let (other, keys) = (Set::<u16>::new(&stream)?, vec![0; LEFT as usize / 4 + 1]);
    other.contains(&keys[1..])?;
    needed(other.contains(&keys), reserved + LEFT)?;
    same_rows("the bytes held", &[stream.scratch_usage()?.held], &[reserved])
}
