//! The inside of JSON strings, which is most of the bytes of most messages, read a block at a time.

use wide::{u8x16, u8x64};

/// What is copied at once between two escapes, whether or not all of it is wanted.
const STRIDE: usize = 16;
/// What a buffer needs beyond its text, for [`append`] and [`unescape`] not to grow it.
pub const SPARE_BYTES: usize = STRIDE;

/// A bit for each byte of a block.
struct Marks {
    backslashes: u64,
    /// Quotes and control characters.
    stops: u64,
    /// What commonly follows a backslash.
    common: u64,
}

/// The length of the text before the first quote, backslash or control character, if that comes soon.
pub fn short_run(bytes: &[u8]) -> Option<usize> {
    let block = u8x16::from(*bytes.first_chunk::<16>()?);
    let controls = block.min(u8x16::splat(0x1f)).simd_eq(block);
    let stops =
        (block.simd_eq(u8x16::splat(b'"')) | block.simd_eq(u8x16::splat(b'\\')) | controls).to_bitmask();
    (stops != 0).then(|| stops.trailing_zeros() as usize)
}

/// The length of a run of plain text and the commonest escapes, which is what source code is made of.
pub fn ordinary_run(bytes: &[u8], has_escapes: &mut bool) -> usize {
    #[cfg(target_arch = "x86_64")]
    #[expect(unsafe_code, reason = "a build for any x86-64 has only vectors of half this width")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        return unsafe { ordinary_run_with_avx2(bytes, has_escapes) };
    }
    run_by(bytes, has_escapes, marks)
}

fn marks(block: &[u8; 64]) -> Marks {
    let block = u8x64::from_array(*block);
    let equal = |byte: u8| block.simd_eq(u8x64::splat(byte));
    let controls = block.min(u8x64::splat(0x1f)).simd_eq(block);
    Marks {
        backslashes: equal(b'\\').to_bitmask(),
        stops: (equal(b'"') | controls).to_bitmask(),
        common: (equal(b'\\') | equal(b'"') | equal(b'n') | equal(b't')).to_bitmask(),
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn ordinary_run_with_avx2(bytes: &[u8], has_escapes: &mut bool) -> usize {
    use std::arch::x86_64::*;
    run_by(bytes, has_escapes, |block| {
        let [low, high] = bytemuck::cast::<_, [__m256i; 2]>(*block).map(|half| {
            let equal = |byte: u8| _mm256_cmpeq_epi8(half, _mm256_set1_epi8(byte as i8));
            let controls = _mm256_cmpeq_epi8(_mm256_min_epu8(half, _mm256_set1_epi8(0x1f)), half);
            let letters = _mm256_or_si256(equal(b'n'), equal(b't'));
            let common = _mm256_or_si256(_mm256_or_si256(equal(b'\\'), equal(b'"')), letters);
            [equal(b'\\'), _mm256_or_si256(equal(b'"'), controls), common]
        });
        let bits = |kind: usize| {
            u64::from(_mm256_movemask_epi8(low[kind]) as u32)
                | u64::from(_mm256_movemask_epi8(high[kind]) as u32) << 32
        };
        Marks { backslashes: bits(0), stops: bits(1), common: bits(2) }
    })
}

#[inline(always)]
fn run_by(bytes: &[u8], has_escapes: &mut bool, marks_of: impl Fn(&[u8; 64]) -> Marks) -> usize {
    const ODD: u64 = 0xAAAA_AAAA_AAAA_AAAA;
    if bytes.starts_with(b"\\u") {
        return 0;
    }
    let mut at = 0;
    let mut any_backslash = 0;
    // Whether the block before ended in a backslash that escapes this one's first byte.
    let mut carry = 0;
    for block in bytes.as_chunks::<64>().0 {
        let Marks { backslashes, stops, common } = marks_of(block);
        let opening = backslashes & !carry;
        // The borrow runs through each row of backslashes, and so tells its odd places from its even ones.
        let pairs = (opening << 1 | ODD).wrapping_sub(opening) ^ ODD;
        let escaped = pairs ^ opening | carry;
        let ends = stops & !escaped | escaped & !common;
        if ends != 0 {
            let first = ends.trailing_zeros();
            *has_escapes |= any_backslash != 0 || backslashes.trailing_zeros() < first;
            // A rare escape ends the run at its backslash.
            return at + first as usize - (escaped >> first & 1) as usize;
        }
        any_backslash |= backslashes;
        carry = (pairs & opening) >> 63;
        at += 64;
    }
    *has_escapes |= any_backslash != 0;
    at -= carry as usize;
    at + bytes[at..].iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')).count()
}

/// Reads `\uXXXX`, or a pair of them: the character, unless it is half of a pair, and the length.
pub fn unicode_escape(bytes: &[u8]) -> Option<(Option<char>, usize)> {
    let unit = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, digit| Some(unit * 16 + char::from(*digit).to_digit(16)? as u16))
    };
    let units = std::iter::once(unit(0)?).chain(std::iter::once_with(|| unit(6)).flatten());
    let decoded = char::decode_utf16(units).next()?.ok();
    Some((decoded, 6 * decoded.map_or(1, char::len_utf16)))
}

/// Appends a part of a text. A short one is copied with what follows it, which needs no loop.
#[inline(always)]
pub fn append(text: &[u8], part: std::ops::Range<usize>, out: &mut Vec<u8>) {
    match text[part.start..].first_chunk::<STRIDE>().filter(|_| part.len() <= STRIDE) {
        Some(stride) => {
            let end = out.len() + part.len();
            out.extend_from_slice(stride);
            out.truncate(end);
        }
        None => out.extend_from_slice(&text[part]),
    }
}

/// Appends the text of a string's inside, which the parser has already checked.
pub fn unescape(inner: &[u8], decoded: &mut Vec<u8>) {
    let mut done = 0;
    let mut take = |at: usize| {
        // It is the second character of an escape, or starts the second half of a pair.
        if at < done {
            return;
        }
        append(inner, done..at, decoded);
        done = at + 2;
        match inner[at + 1] {
            b'u' => {
                let (c, length) = unicode_escape(&inner[at..]).unwrap_or((None, 6));
                decoded.extend_from_slice(
                    c.unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf8(&mut [0; 4]).as_bytes(),
                );
                done = at + length;
            }
            letter => decoded.push(UNESCAPED[usize::from(letter)]),
        }
    };
    // Source code has a backslash on every line, too close together for a search that starts anew each time.
    let (blocks, rest) = inner.as_chunks::<64>();
    for (index, block) in blocks.iter().enumerate() {
        let mut found = u8x64::from_array(*block).simd_eq(u8x64::splat(b'\\')).to_bitmask();
        while found != 0 {
            take(64 * index + found.trailing_zeros() as usize);
            found &= found - 1;
        }
    }
    memchr::memchr_iter(b'\\', rest).for_each(|at| take(64 * blocks.len() + at));
    decoded.extend_from_slice(&inner[done..]);
}

/// By the byte after the backslash.
const UNESCAPED: [u8; 256] = {
    let mut table = [0; 256];
    let pairs = [*b"n\n", *b"t\t", *b"r\r", *b"b\x08", *b"f\x0c", *b"\"\"", *b"\\\\", *b"//"];
    let mut index = 0;
    while index < pairs.len() {
        table[pairs[index][0] as usize] = pairs[index][1];
        index += 1;
    }
    table
};

#[test]
fn each_kind_of_vector_finds_the_same_run() {
    let mut rng = fastrand::Rng::with_seed(8);
    let pieces =
        ["a", "n", "\\\\", "\\n", "\\\"", "é", "\\t", "word word word", "\\u00e9", "\\r", "\"", "\n", "\\\n"];
    for _ in 0..20_000 {
        let mut piece =
            |_| pieces[if rng.u8(..40) == 0 { rng.usize(..pieces.len()) } else { rng.usize(..8) }];
        let text: String = (0..80).map(&mut piece).collect();
        let (mut portable, mut widest) = (false, false);
        let length = run_by(text.as_bytes(), &mut portable, marks);
        assert_eq!((length, portable), (ordinary_run(text.as_bytes(), &mut widest), widest));
        assert!(serde_json::from_str::<String>(&format!("\"{}\"", &text[..length])).is_ok(), "{text}");
        assert!(portable || !text[..length].contains('\\'));
    }
}
