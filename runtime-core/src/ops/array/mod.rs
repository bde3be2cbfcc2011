//! Ops that shape, move and pick elements of any type.

mod backward;
mod band;
mod blocks;
mod checks;
mod diagonal;
mod fill;
mod gather;
mod identity;
mod join;
pub(super) mod known;
mod pad;
mod ranking;
mod reorder;
mod repeat;
mod reshape;
mod scatter;
mod search;
mod slice;
mod spacing;
pub(super) mod strided;
mod transpose;

pub(super) use gather::take;
pub(super) use known::shape_in;
pub(super) use transpose::TRANSPOSE;
pub(crate) use transpose::permuted;

use crate::op::OpDef;

pub(super) static OPS: &[&OpDef] = &[
    &identity::CONST,
    &identity::IDENTITY,
    &identity::IDENTITY_N,
    &identity::STOP_GRADIENT,
    &identity::NO_OP,
    &identity::SHAPE,
    &identity::SHAPE_N,
    &identity::SIZE,
    &identity::RANK,
    &reshape::RESHAPE,
    &reshape::EXPAND_DIMS,
    &reshape::SQUEEZE,
    &fill::ZEROS_LIKE,
    &fill::ONES_LIKE,
    &fill::FILL,
    &fill::RANGE,
    &fill::ONE_HOT,
    &repeat::BROADCAST_TO,
    &repeat::BROADCAST_ARGS,
    &repeat::TILE,
    &transpose::TRANSPOSE,
    &transpose::INVERT_PERMUTATION,
    &transpose::REVERSE_V2,
    &join::CONCAT_V2,
    &join::PACK,
    &join::UNPACK,
    &join::SPLIT,
    &join::SPLIT_V,
    &slice::SLICE,
    &slice::STRIDED_SLICE,
    &slice::STRIDED_SLICE_GRAD,
    &pad::PAD,
    &pad::PAD_V2,
    &pad::MIRROR_PAD,
    &gather::GATHER_V2,
    &gather::GATHER_ND,
    &gather::SCATTER_ND,
    &gather::UNSORTED_SEGMENT_SUM,
    &search::WHERE,
    &search::TOP_KV2,
    &band::MATRIX_BAND_PART,
    &blocks::SPACE_TO_BATCH,
    &blocks::BATCH_TO_SPACE,
    &blocks::SPACE_TO_DEPTH,
    &blocks::DEPTH_TO_SPACE,
    &checks::ASSERT,
    &checks::CHECK_NUMERICS,
    &checks::ENSURE_SHAPE,
    &checks::PREVENT_GRADIENT,
    &checks::SNAPSHOT,
    &scatter::UPDATE,
    &scatter::ADD,
    &scatter::MAX,
    &scatter::MIN,
    &scatter::SEGMENT_SUM,
    &scatter::SEGMENT_MEAN,
    &scatter::SEGMENT_MAX,
    &scatter::SEGMENT_MIN,
    &scatter::UNSORTED_MAX,
    &scatter::UNSORTED_MIN,
    &scatter::BINCOUNT,
    &scatter::DENSE_BINCOUNT,
    &reorder::GATHER,
    &reorder::ROLL,
    &reorder::REVERSE_SEQUENCE,
    &reorder::UNIQUE,
    &reorder::UNIQUE_WITH_COUNTS,
    &ranking::LOWER_BOUND,
    &ranking::UPPER_BOUND,
    &ranking::IN_TOP_K,
    &diagonal::SET_DIAG,
    &diagonal::DIAG,
    &diagonal::DIAG_PART,
    &spacing::LIN_SPACE,
    &spacing::BUCKETIZE,
];
