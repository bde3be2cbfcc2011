//! `.npy` files, against those that NumPy wrote.

use tensorweir_runtime_core::DType::{
    BF16, Bool, C64, C128, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64,
};
use tensorweir_runtime_core::{Bytes, Tensor, npy};

use crate::{assert_fails, context, fixture};

fn written(tensor: &Tensor) -> Vec<u8> {
    let mut file = Vec::new();
    npy::write(&mut file, tensor).unwrap();
    file
}

#[test]
fn reads_what_numpy_wrote_and_writes_the_same_bytes() {
    let (cx, file) = (context(), std::fs::read(fixture("npy/arrays.npy")).unwrap());
    let mut rest = file.as_slice();
    let mut check = |expected: &Tensor, variants: usize, is_our_form: bool| {
        assert!(!is_our_form || rest.starts_with(&written(expected)), "{expected:?}");
        (0..variants).for_each(|_| assert_eq!(&npy::read(&mut rest).unwrap(), expected));
    };
    let numbers = Tensor::vector(0..24).reshape([2, 3, 4]).unwrap();
    for dtype in [F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool, C64, C128] {
        check(cx.cast(&numbers, dtype).unwrap().tensor().unwrap(), 3, true);
    }
    let words = Tensor::vector(["a", "", "größe", "x\0y"].map(Bytes::from)).reshape([2, 2]).unwrap();
    check(&words, 3, true);
    check(&words, 3, false);
    for tensor in [Tensor::scalar(1.5), Tensor::zeros(I32, [0, 3]).unwrap(), Tensor::vector([true])] {
        check(&tensor, 1, true);
    }
    assert!(rest.is_empty());
}

#[test]
fn bad_files_are_errors_that_say_why() {
    let good = written(&Tensor::vector([1, 2]));
    (0..good.len()).for_each(|cut| assert_fails(npy::read(&good[..cut]), "is cut"));
    assert_fails(npy::read(&b"PK\x03\x04 an archive"[..]), "not an .npy file");
    assert_fails(npy::read(&b"\x93NUMPY\x04\x00"[..]), "version 4.0");
    assert_fails(npy::read(&b"\x93NUMPY\x02\x00\xff\xff\xff\xff"[..]), "claims 4294967295 bytes");
    for (descr, shape, expected) in [
        ("'<f4'", "1000000000000000,", "over the tensor size limit"),
        ("'|S0'", "1000000000000000,", "over the tensor size limit"),
        ("'<f4'", "99999999999, 99999999999", "too many elements"),
        ("'<f4'", "-1,", "`shape`"),
        ("'|O'", "1,", "\"|O\" is not supported"),
        ("'<c32'", "1,", "\"<c32\" is not supported"),
        ("[('a', '<f4')]", "1,", "record types"),
        ("'<U1'", "1,", "0xffffffff is not a Unicode character"),
    ] {
        let header = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': ({shape})}}");
        let file =
            [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), &[255; 4]].concat();
        assert_fails(npy::read(file.as_slice()), expected);
    }
}

#[test]
fn what_numpy_cannot_hold_is_not_written() {
    let mut file = Vec::new();
    assert_fails(npy::write(&mut file, &Tensor::zeros(BF16, [1]).unwrap()), "no bfloat16");
    assert_fails(npy::write(&mut file, &Tensor::scalar(Bytes::from("a\0"))), "ends in a zero byte");
    assert!(file.is_empty());
}
