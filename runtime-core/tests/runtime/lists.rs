//! Tensor lists, whose handles a fixture cannot hold.

use tensorweir_runtime_core::op::Attrs;
use tensorweir_runtime_core::{Context, DType, Handle, Result, Tensor};

use crate::{assert_fails, context};

fn int(value: i32) -> Handle {
    Tensor::scalar(value).into()
}

fn pair(value: i32) -> Handle {
    Tensor::vector([value, -value]).into()
}

fn call(cx: &Context, op: &str, inputs: &[&Handle]) -> Result<Handle> {
    cx.execute_one(op, inputs, Attrs::new().with("element_dtype", DType::I32))
}

fn stacked(cx: &Context, list: &Handle) -> Result<Vec<i32>> {
    Ok(call(cx, "TensorListStack", &[list, &int(-1)])?.tensor()?.as_slice()?.to_vec())
}

#[test]
fn setting_an_item_leaves_earlier_lists_alone() -> Result<()> {
    let cx = context();
    let mut lists = vec![call(&cx, "TensorListReserve", &[&int(-1), &int(300)])?];
    for at in 0..300 {
        lists.push(call(&cx, "TensorListSetItem", &[&lists[at as usize], &int(at), &pair(at + 1)])?);
    }
    for set in [1, 17, 300] {
        let want: Vec<_> = (1..=300).flat_map(|n| if n <= set { [n, -n] } else { [0, 0] }).collect();
        assert_eq!(stacked(&cx, &lists[set as usize])?, want);
    }
    assert_fails(stacked(&cx, &lists[0]), "no item is set");
    assert_fails(call(&cx, "TensorListSetItem", &[&lists[0], &int(300), &pair(0)]), "outside a list of 300");
    Ok(())
}

#[test]
fn rows_become_items() -> Result<()> {
    let cx = context();
    let rows = Tensor::new([3, 2], vec![1, -1, 2, -2, 3, -3])?.into();
    let list = call(&cx, "TensorListFromTensor", &[&rows, &Tensor::vector([2]).into()])?;
    assert_eq!(call(&cx, "TensorListGetItem", &[&list, &int(2), &int(-1)])?.tensor()?, pair(3).tensor()?);
    let picked = call(&cx, "TensorListGather", &[&list, &Tensor::vector([2, 0]).into(), &int(-1)])?;
    assert_eq!(picked.tensor()?, &Tensor::new([2, 2], vec![3, -3, 1, -1])?);
    assert_fails(call(&cx, "TensorListPushBack", &[&list, &int(1)]), "does not fit");
    assert_fails(cx.op("TensorListPushBack", &[&list, &Tensor::scalar(1_f32).into()]), "holds int32");
    Ok(())
}

#[test]
fn a_list_grows_to_its_bound() -> Result<()> {
    let cx = context();
    let empty = call(&cx, "EmptyTensorList", &[&Tensor::vector([2]).into(), &int(1)])?;
    assert_eq!(call(&cx, "TensorListStack", &[&empty, &int(-1)])?.tensor()?.shape().dims(), [0, 2]);
    let full = call(&cx, "TensorListPushBack", &[&empty, &pair(7)])?;
    assert_eq!(cx.op("TensorListLength", &[&full])?.to_scalar::<i32>()?, 1);
    assert_eq!(stacked(&cx, &full)?, [7, -7]);
    assert_fails(call(&cx, "TensorListPushBack", &[&full, &pair(8)]), "more than 1 items");
    Ok(())
}
