//! `Conv2D` and `DepthwiseConv2dNative`, each with its two backprops.
//!
//! Images, filter and output are tied by one form that is linear in each, and each op of a trio finds one of
//! them from the other two. So a trio holds all of its own gradients.

mod dense;
mod depthwise;
mod integer;
mod plan;

pub(crate) use plan::{Kind, Plan};

use tensorweir_kernels::Epilogue;

use super::layout::DATA_FORMAT;
use super::window::{ANY_PADDING, EXPLICIT_PADDINGS, STRIDES, Sliding, four};
use crate::error::invalid;
use crate::kernel::through_f32;
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs, Spec};
use crate::tensor::{Real, dispatch};
use crate::{Context, DType, Handle, PartialShape, Result, Tensor};

const DENSE_ATTRS: &[AttrDef] = &dense_attrs(DType::FLOATS);
const FORWARD_ATTRS: &[AttrDef] =
    &dense_attrs(&[DType::F16, DType::BF16, DType::F32, DType::F64, DType::I32]);

const fn dense_attrs(types: &'static [DType]) -> [AttrDef; 7] {
    [
        AttrDef::flag("use_cudnn_on_gpu").or(|| true.into()),
        AttrDef::dtype("T", types),
        AttrDef::ints("dilations").or(|| [1; 4].into()),
        STRIDES,
        ANY_PADDING,
        EXPLICIT_PADDINGS,
        DATA_FORMAT,
    ]
}

/// What an op finds. The values index [`Kind::names`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Images,
    Filter,
    Output,
}

impl Role {
    const fn inputs(self) -> &'static [Arg] {
        const INPUT: Arg = Arg::typed("input", "T");
        const FILTER: Arg = Arg::typed("filter", "T");
        const BACKPROP: Arg = Arg::typed("out_backprop", "T");
        match self {
            Self::Images => const { &[Arg::fixed("input_sizes", DType::I32), FILTER, BACKPROP] },
            Self::Filter => const { &[INPUT, Arg::fixed("filter_sizes", DType::I32), BACKPROP] },
            Self::Output => &[INPUT, FILTER],
        }
    }
}

impl Kind {
    const fn names(self) -> [&'static str; 3] {
        match self {
            Self::Dense => ["Conv2DBackpropInput", "Conv2DBackpropFilter", "Conv2D"],
            Self::Depthwise => [
                "DepthwiseConv2dNativeBackpropInput",
                "DepthwiseConv2dNativeBackpropFilter",
                "DepthwiseConv2dNative",
            ],
        }
    }
}

macro_rules! convolutions {
    ($($op:ident: $kind:ident $role:ident $attrs:expr;)*) => {$(
        pub(crate) static $op: OpDef = OpDef::new(
            Kind::$kind.names()[Role::$role as usize],
            |attrs, inputs| shape(Kind::$kind, Role::$role, attrs, inputs),
            |attrs, inputs| kernel(Kind::$kind, Role::$role, attrs, inputs),
        )
        .with_inputs(Role::$role.inputs())
        .with_outputs(&[Arg::typed("output", "T")])
        .with_attrs($attrs)
        .with_gradient(|cx, op| gradient(Kind::$kind, Role::$role, cx, op));
    )*};
}

convolutions! {
    CONV: Dense Output FORWARD_ATTRS;
    CONV_INPUT: Dense Images DENSE_ATTRS;
    CONV_FILTER: Dense Filter DENSE_ATTRS;
    DEPTHWISE: Depthwise Output DENSE_ATTRS.split_at(1).1;
    DEPTHWISE_INPUT: Depthwise Images DENSE_ATTRS.split_at(1).1;
    DEPTHWISE_FILTER: Depthwise Filter DENSE_ATTRS.split_at(1).1;
}

/// The shape that `input_sizes` stands for. It may give just the height and the width.
fn image_sizes(
    sliding: &Sliding,
    sizes: &Tensor,
    filter: &PartialShape,
    dy: &PartialShape,
) -> Result<PartialShape> {
    let sizes = sizes.to_shape()?;
    let &[height, width] = sizes.dims() else { return Ok((&sizes).into()) };
    Ok(PartialShape::new(sliding.layout.restore([dy.dim(0), Some(height), Some(width), filter.dim(2)])))
}

fn shape(kind: Kind, role: Role, attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let sliding = Sliding::of(attrs)?;
    let shape = match (role, inputs.get(role as usize).and_then(|sizes| sizes.value.as_ref())) {
        (Role::Output, _) => {
            let (images, filter) = (&inputs[0].shape, four(&inputs[1].shape)?);
            let channels = kind.output_channels(sliding.dims(images)?[3], &inputs[1].shape)?;
            sliding.output(images, [filter[0], filter[1]], channels)?
        }
        (_, None) => PartialShape::of_rank(4),
        (Role::Images, Some(sizes)) => image_sizes(&sliding, sizes, &inputs[1].shape, &inputs[2].shape)?,
        (Role::Filter, Some(sizes)) => (&sizes.to_shape()?).into(),
    };
    Ok(vec![PartialShape::new(four(&shape)?)])
}

fn kernel(kind: Kind, role: Role, attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let sliding = Sliding::of(attrs)?;
    if role == Role::Output && inputs[0].dtype() == DType::I32 {
        return Ok([integer::forward(&sliding, inputs[0], inputs[1])?].into());
    }
    through_f32(inputs, |inputs| {
        let dtype = inputs[usize::from(role == Role::Images)].dtype();
        Ok([dispatch!(real dtype, T => compute::<T>(kind, role, &sliding, inputs))?].into())
    })
}

fn compute<T: Real>(kind: Kind, role: Role, sliding: &Sliding, inputs: &[&Tensor]) -> Result<Tensor> {
    match role {
        Role::Output => {
            let plan = Plan::new(kind, sliding, inputs[0].shape(), inputs[1].shape())?;
            match T::DTYPE {
                DType::F32 => plan.forward(inputs[0], inputs[1], Epilogue::default()),
                _ => plan.forward_plainly::<T>(inputs[0], inputs[1]),
            }
        }
        Role::Filter => Plan::new(kind, sliding, inputs[0].shape(), &inputs[1].to_shape()?)?
            .filter_gradient::<T>(inputs[0], inputs[2]),
        Role::Images => {
            let (filter, dy) = (inputs[1], inputs[2]);
            let images = image_sizes(sliding, inputs[0], &filter.shape().into(), &dy.shape().into())?;
            let misfit =
                || invalid!("a filter of {} and a gradient of {} need 4 axes", filter.shape(), dy.shape());
            Plan::new(kind, sliding, &images.to_shape().ok_or_else(misfit)?, filter.shape())?
                .input_gradient::<T>(filter, dy)
        }
    }
}

/// With the incoming gradient in the place of what the op found, the trio's other ops give the gradients.
fn gradient(kind: Kind, role: Role, cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let dy = op.dy()?;
    op.each(|wanted| {
        let mut trio = [0, 1, 2].map(|at| if at == role as usize { dy } else { &op.inputs[at] });
        let name = kind.names()[wanted];
        if wanted == Role::Output as usize {
            return cx.execute_one(name, &trio[..2], op.attrs.clone()).map(Some);
        }
        let sizes = cx.cast(cx.shape(trio[wanted])?, DType::I32)?;
        trio[wanted] = &sizes;
        cx.execute_one(name, &trio, op.attrs.clone()).map(Some)
    })
}
