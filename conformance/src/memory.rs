//! Buffers and streams.

use fastrand::Rng;
use hashaccel::{Buffer, Device, ErrorKind, Stream};

use crate::{Outcome, list_cases, require, same_rows};

list_cases!("memory":
    quick [
        copies_of_any_size_and_offset_touch_only_their_bytes,
        a_new_buffer_is_zero_even_in_reused_memory,
        an_impossible_buffer_is_an_error,
    ]
    long [a_large_copy_arrives_whole]
);

fn copies_of_any_size_and_offset_touch_only_their_bytes(device: &Device) -> Outcome {
    let mut random = Rng::with_seed(1);
    let mut model = vec![0u8; 3001];
    let mut buffer = Buffer::zeros(&Stream::new(device)?, model.len())?;
    for len in (0..20).chain([255, 256, 257, 3001]) {
        let start = random.usize(..=model.len() - len);
        random.fill(&mut model[start..][..len]);
        buffer.write(start, &model[start..][..len])?;
        same_rows("the buffer", &buffer.to_vec()?, &model)?;

        let (start, mut part) = (random.usize(..=model.len() - len), vec![0; len]);
        buffer.read(start, &mut part)?;
        same_rows("a part", &part, &model[start..][..len])?;
    }
    Ok(())
}

fn a_new_buffer_is_zero_even_in_reused_memory(device: &Device) -> Outcome {
    for len in [0, 1, 17, 4096, 100_003] {
        drop(Buffer::from_slice(device, &vec![0xffu8; len])?);
        same_rows("a new buffer", &Buffer::<u8>::zeros(device, len)?.to_vec()?, &vec![0; len])?;
    }
    Ok(())
}

fn an_impossible_buffer_is_an_error(device: &Device) -> Outcome {
    for len in [usize::MAX >> 11, usize::MAX >> 3, usize::MAX] {
        let kind = Buffer::<u64>::zeros(device, len).map(drop).map_err(|error| error.kind());
        let refused = matches!(kind, Err(ErrorKind::OutOfMemory | ErrorKind::Unsupported));
        require!(refused, "a buffer of {len} words gave {kind:?}");
    }
    same_rows("a later buffer", &Buffer::from_slice(device, &[7u8])?.to_vec()?, &[7])
}

fn a_large_copy_arrives_whole(device: &Device) -> Outcome {
    let words: Vec<u64> =
        (0..9_000_001u64).map(|i| i.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
    same_rows("the buffer", &Buffer::from_slice(device, &words)?.to_vec()?, &words)
}
