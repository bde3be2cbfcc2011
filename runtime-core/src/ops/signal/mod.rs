//! Complex numbers, Fourier transforms and audio features.

mod fft;
mod mfcc;
mod parts;
mod plans;
mod spectrogram;
mod transform;
mod wav;

use crate::op::OpDef;

pub(super) static OPS: &[&OpDef] = &[
    &parts::COMPLEX,
    &parts::REAL,
    &parts::IMAG,
    &parts::ANGLE,
    &parts::COMPLEX_ABS,
    &parts::CONJ,
    &parts::CONJUGATE_TRANSPOSE,
    &fft::FFT,
    &fft::FFT_2D,
    &fft::FFT_3D,
    &fft::IFFT,
    &fft::IFFT_2D,
    &fft::IFFT_3D,
    &fft::RFFT,
    &fft::RFFT_2D,
    &fft::RFFT_3D,
    &fft::IRFFT,
    &fft::IRFFT_2D,
    &fft::IRFFT_3D,
    &spectrogram::AUDIO_SPECTROGRAM,
    &mfcc::MFCC,
    &wav::DECODE_WAV,
];
