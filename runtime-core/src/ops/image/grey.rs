//! Turns a PNG's colour into grey, with libpng's arithmetic.

use png::{BitDepth, Info};

/// Gammas are counted in these parts of one, as in the file.
const UNIT: f64 = 100_000.0;

/// Works on samples of the file's own depth: 16 bits, or else 8.
pub(super) struct Grey {
    wide: bool,
    gamma: Option<Gamma>,
}

/// If a file states its gamma, its colours are mixed as linear light. Both tables are indexed by a sample
/// without its lowest `shift` bits.
struct Gamma {
    to_linear: Vec<u16>,
    from_linear: Vec<u16>,
    shift: u32,
    /// Whether 16 bits are about to be cut to 8.
    narrows: bool,
}

impl Grey {
    pub(super) fn new(info: &Info<'_>, is_output_narrow: bool) -> Self {
        let wide = info.bit_depth == BitDepth::Sixteen;
        let stated =
            if info.srgb.is_some() { Some(45_455) } else { info.gama_chunk.map(|g| g.into_scaled()) };
        let stated = stated.filter(|gamma| (16..=625_000_000).contains(gamma)).map(f64::from);
        let gamma = stated.filter(|&gamma| matters(gamma) || matters(inverse(gamma))).map(|gamma| {
            let narrows = wide && is_output_narrow;
            // libpng keeps its tables small by dropping bits that the file or the output has no use for.
            let significant = info.sbit.as_ref().and_then(|bits| bits.iter().take(3).copied().max());
            let unused = 16_u32.saturating_sub(significant.map_or(16, u32::from));
            let shift = if wide { unused.clamp(if narrows { 5 } else { 0 }, 8) } else { 0 };
            let top = if wide { u16::MAX } else { u8::MAX.into() };
            let (to_linear, from_linear) = (inverse(gamma), inverse(inverse(gamma)));
            Gamma {
                to_linear: table(to_linear, top, shift),
                from_linear: table(from_linear, top, shift),
                shift,
                narrows,
            }
        });
        Self { wide, gamma }
    }

    #[inline]
    pub(super) fn of(&self, rgb @ [red, green, blue]: [u16; 3]) -> u16 {
        let Some(Gamma { to_linear, from_linear, shift, narrows }) = &self.gamma else {
            // libpng rounds at 16 bits and truncates at 8.
            return weigh(rgb, self.wide);
        };
        if red != green || red != blue {
            let linear = weigh(rgb.map(|sample| to_linear[usize::from(sample >> shift)]), true);
            return from_linear[usize::from(linear >> shift)];
        }
        // What is grey already only loses the dropped bits.
        let (level, last) = (u32::from(red >> shift), u32::from(u16::MAX >> shift));
        if *narrows {
            let highest = |byte: u32| ((byte * 257 + 128) * last + 32_768) / 65_535;
            let estimate = level * 255 / last;
            return (if level > highest(estimate) { estimate + 1 } else { estimate } * 257) as u16;
        }
        ((level * 65_535 + last.div_ceil(2)) / last) as u16
    }
}

/// Rec. 601 weights, out of 2^15.
fn weigh(rgb: [u16; 3], rounds: bool) -> u16 {
    let [red, green, blue] = rgb.map(u32::from);
    ((9797 * red + 19234 * green + 3737 * blue + (u32::from(rounds) << 14)) >> 15) as u16
}

/// libpng takes a gamma within 5% of one for one.
fn matters(gamma: f64) -> bool {
    (gamma - UNIT).abs() > UNIT / 20.0
}

fn inverse(gamma: f64) -> f64 {
    (UNIT * UNIT / gamma).round()
}

/// Raises samples from 0 to `top` to the power of `gamma`.
fn table(gamma: f64, top: u16, shift: u32) -> Vec<u16> {
    let (exponent, last) = (if matters(gamma) { gamma / UNIT } else { 1.0 }, top >> shift);
    let power = |level| f64::from(top) * libm::pow(f64::from(level) / f64::from(last), exponent);
    (0..=last).map(|level| power(level).round() as u16).collect()
}
