//! Ops that shape, move and pick elements of any type.

mod backward;
mod band;
mod bincount;
mod blocks;
mod checks;
mod combine;
mod diagonal;
mod fill;
mod gather;
mod identity;
mod join;
pub(super) mod known;
mod pad;
mod partition;
mod ranking;
mod reorder;
mod repeat;
mod reshape;
mod scatter;
mod search;
mod segment;
mod slice;
mod spacing;
pub(super) mod strided;
mod transpose;
mod unique;
mod window;

pub(super) use gather::take;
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
    &join::CONCAT,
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
    &search::UNRAVEL_INDEX,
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
    &scatter::SUB,
    &scatter::SCATTER_ND,
    &segment::SUM,
    &segment::MEAN,
    &segment::PROD,
    &segment::MAX,
    &segment::MIN,
    &segment::UNSORTED_SUM,
    &segment::UNSORTED_PROD,
    &segment::UNSORTED_MAX,
    &segment::UNSORTED_MIN,
    &bincount::BINCOUNT,
    &bincount::DENSE_BINCOUNT,
    &partition::DYNAMIC_PARTITION,
    &partition::DYNAMIC_STITCH,
    &partition::PARALLEL_DYNAMIC_STITCH,
    &window::DYNAMIC_SLICE,
    &window::DYNAMIC_UPDATE_SLICE,
    &window::STRIDED_SLICE_UPDATE,
    &reorder::GATHER,
    &reorder::ROLL,
    &reorder::REVERSE_SEQUENCE,
    &unique::UNIQUE,
    &unique::UNIQUE_V2,
    &unique::UNIQUE_WITH_COUNTS,
    &unique::UNIQUE_WITH_COUNTS_V2,
    &unique::LIST_DIFF,
    &ranking::LOWER_BOUND,
    &ranking::UPPER_BOUND,
    &ranking::IN_TOP_K,
    &diagonal::SET_DIAG,
    &diagonal::DIAG,
    &diagonal::DIAG_PART,
    &spacing::LIN_SPACE,
    &spacing::BUCKETIZE,
];
