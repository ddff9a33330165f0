//! The small question that `auto` puts to a GPU before it trusts its driver.

use hashaccel_core::{Result, ensure};

use crate::{Attention, Device, Index, Mask, Tensor};

pub fn ask(device: &Device) -> Result<()> {
    let mut index = Index::<u64>::with_capacity(device, 8)?;
    let (ids, _) = index.insert(&[9, 0, 9, u64::MAX])?;
    let found = index.find(&[u64::MAX, 1, 0])?;

    // With equal scores, each row is the mean of the values that it keeps.
    let (zeros, values) = (Tensor::new(&[0f32; 3], [3, 1]), Tensor::new(&[1f32, 3.0, 8.0], [3, 1]));
    let means = Attention::new(zeros, zeros, values).mask(Mask::new().causal()).forward(device)?;
    let close = means.iter().zip([1.0, 2.0, 4.0]).all(|(mean, right)| (mean - right).abs() < 1e-4);

    ensure!(
        ids == [0, 1, 0, 2] && found == [2, -1, 1] && close,
        DeviceFailed,
        "it answered a known question wrongly; update its driver, and run `hashaccel check {}`",
        device.name()
    );
    Ok(())
}
