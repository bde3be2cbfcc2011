//! Elementwise ops.

mod activation;
mod arithmetic;
mod broadcast;
mod concatenate;
mod division;
mod elementwise;
pub(crate) mod fast;
mod logic;
mod select;
mod trigonometry;
mod unary;

pub(super) use arithmetic::{greater, lesser};
pub(super) use elementwise::{CHEAP, COSTLY, broadcast_shape, map, map_run, zip, zip_run};

use crate::op::OpDef;

pub(super) static OPS: &[&OpDef] = &[
    &activation::RELU,
    &activation::RELU_GRAD,
    &activation::RELU6,
    &activation::LEAKY_RELU,
    &activation::ELU,
    &activation::SELU,
    &activation::SOFTPLUS,
    &activation::SOFTSIGN,
    &activation::TANH,
    &activation::TANH_GRAD,
    &activation::SIGMOID,
    &activation::SIGMOID_GRAD,
    &arithmetic::ADD,
    &arithmetic::ADD_V2,
    &arithmetic::ADD_N,
    &arithmetic::SUB,
    &arithmetic::MUL,
    &arithmetic::MUL_NO_NAN,
    &arithmetic::SQUARED_DIFFERENCE,
    &arithmetic::MAXIMUM,
    &arithmetic::MINIMUM,
    &arithmetic::POW,
    &arithmetic::ATAN2,
    &arithmetic::XLOGY,
    &arithmetic::XLOG1PY,
    &broadcast::BROADCAST_GRADIENT_ARGS,
    &division::DIV,
    &division::REAL_DIV,
    &division::DIV_NO_NAN,
    &division::XDIVY,
    &division::TRUNCATE_DIV,
    &division::MOD,
    &division::TRUNCATE_MOD,
    &division::FLOOR_DIV,
    &division::FLOOR_MOD,
    &logic::LESS,
    &logic::LESS_EQUAL,
    &logic::GREATER,
    &logic::GREATER_EQUAL,
    &logic::EQUAL,
    &logic::NOT_EQUAL,
    &logic::IS_NAN,
    &logic::IS_INF,
    &logic::IS_FINITE,
    &logic::LOGICAL_AND,
    &logic::LOGICAL_OR,
    &logic::LOGICAL_NOT,
    &logic::BITWISE_AND,
    &logic::BITWISE_OR,
    &logic::BITWISE_XOR,
    &logic::INVERT,
    &logic::LEFT_SHIFT,
    &logic::RIGHT_SHIFT,
    &select::SELECT,
    &select::SELECT_V2,
    &select::CLIP_BY_VALUE,
    &trigonometry::SIN,
    &trigonometry::COS,
    &trigonometry::TAN,
    &trigonometry::ASIN,
    &trigonometry::ACOS,
    &trigonometry::ATAN,
    &trigonometry::SINH,
    &trigonometry::COSH,
    &trigonometry::ASINH,
    &trigonometry::ACOSH,
    &trigonometry::ATANH,
    &unary::NEG,
    &unary::ABS,
    &unary::SIGN,
    &unary::SQUARE,
    &unary::SQRT,
    &unary::RSQRT,
    &unary::RECIPROCAL,
    &unary::INV,
    &unary::LGAMMA,
    &unary::EXP,
    &unary::EXPM1,
    &unary::LOG,
    &unary::LOG1P,
    &unary::ERF,
    &unary::ERFC,
    &unary::FLOOR,
    &unary::CEIL,
    &unary::ROUND,
    &unary::RINT,
];
