//! Searches sixteen bytes at a time, inlined: the runs in a record are too short to pay for a call.

use wide::u8x16;

/// Where the bytes equal `byte`, as a vector mask.
#[inline(always)]
pub fn equal(bytes: u8x16, byte: u8) -> u8x16 {
    bytes.simd_eq(u8x16::splat(byte))
}

/// Where the bytes lie in `low..=high`, as a vector mask.
#[inline(always)]
pub fn within(bytes: u8x16, low: u8, high: u8) -> u8x16 {
    let shifted = bytes - u8x16::splat(low);
    shifted.min(u8x16::splat(high - low)).simd_eq(shifted)
}

/// One bit for each byte, set where `test` sets the top bit.
#[inline(always)]
pub fn mask(bytes: &[u8; 64], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let parts = bytes.as_chunks().0.iter().enumerate();
    parts.fold(0, |mask, (at, part)| {
        mask | u64::from(test(u8x16::from_array(*part)).to_bitmask()) << (16 * at)
    })
}

/// The first position from `from` on at which `test` holds, or else the length.
#[inline(always)]
pub fn find(bytes: &[u8], mut from: usize, test: impl Fn(u8x16) -> u8x16) -> usize {
    while let Some(part) = bytes[from..].first_chunk() {
        let found = test(u8x16::from_array(*part)).to_bitmask();
        if found != 0 {
            return from + found.trailing_zeros() as usize;
        }
        from += 16;
    }
    let left = bytes.len() - from;
    let found = match bytes.last_chunk() {
        Some(last) => test(u8x16::from_array(*last)).to_bitmask() >> (16 - left),
        None => test(u8x16::from_array(padded(&bytes[from..]))).to_bitmask(),
    };
    from + left.min(found.trailing_zeros() as usize)
}

/// Fewer than `N` bytes, filled up with zeros.
pub fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut padded = [0; N];
    padded[..bytes.len()].copy_from_slice(bytes);
    padded
}

/// As the slice method, but without a call for a short prefix.
#[inline(always)]
pub fn starts_with(bytes: &[u8], prefix: &[u8]) -> bool {
    #[inline(always)]
    fn ends_agree<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        one.first_chunk::<N>() == other.first_chunk() && one.last_chunk::<N>() == other.last_chunk()
    }
    bytes.get(..prefix.len()).is_some_and(|start| match prefix.len() {
        1 => start[0] == prefix[0],
        2..4 => ends_agree::<2>(start, prefix),
        4..8 => ends_agree::<4>(start, prefix),
        8..=16 => ends_agree::<8>(start, prefix),
        _ => start == prefix,
    })
}
