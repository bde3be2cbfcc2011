//! Tensor lists and tensor arrays, whose handles a fixture cannot hold.

use tensorweir_runtime_core::graph::Graph;
use tensorweir_runtime_core::op::Attrs;
use tensorweir_runtime_core::session::{Config, Session};
use tensorweir_runtime_core::{Bytes, Context, DType, Handle, Result, Tensor};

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

/// A tensor array of int32, with a flow to pass to its ops.
struct Array(Context, Handle, Handle);

impl Array {
    fn new(size: i32, attrs: Attrs) -> Result<Self> {
        let cx = context();
        let made = cx.execute("TensorArrayV3", &[&int(size)], attrs.with("dtype", DType::I32))?;
        Ok(Self(cx, made[0].clone(), made[1].clone()))
    }

    fn write(&self, at: i32, item: &Handle) -> Result<Handle> {
        self.0.execute_one("TensorArrayWriteV3", &[&self.1, &int(at), item, &self.2], Attrs::new())
    }

    fn read(&self, at: i32) -> Result<Vec<i32>> {
        let attrs = Attrs::new().with("dtype", DType::I32);
        let item = self.0.execute_one("TensorArrayReadV3", &[&self.1, &int(at), &self.2], attrs)?;
        Ok(item.as_slice()?.to_vec())
    }
}

#[test]
fn an_item_of_a_tensor_array_is_written_once_and_read_once() -> Result<()> {
    assert_fails(Array::new(-1, Attrs::new()).map(drop), "`size` cannot be -1");
    let array = Array::new(i32::MAX, Attrs::new().with("identical_element_shapes", true))?;
    assert_fails(array.read(1), "item 1 is not written");
    array.write(0, &pair(3))?;
    assert_fails(array.write(0, &pair(4)), "written or read already");
    assert_fails(array.write(1, &int(4)), "does not fit a tensor array of [2]");
    assert_fails(array.write(1, &Tensor::scalar(1_f32).into()), "holds int32, not float32");
    assert_fails(array.write(-1, &pair(4)), "index -1 is outside");
    assert_eq!([array.read(0)?, array.read(1)?], [[3, -3], [0, 0]]);
    assert_fails(array.read(0), "cannot be read twice");
    array.0.execute("TensorArrayCloseV3", &[&array.1], Attrs::new())?;
    assert_fails(array.read(2), "is closed");
    Ok(())
}

#[test]
fn a_tensor_array_grows_and_keeps_its_items_only_on_request() -> Result<()> {
    assert_fails(Array::new(1, Attrs::new())?.write(1, &pair(1)), "outside a tensor array of 1 items");
    let array = Array::new(1, Attrs::new().with("dynamic_size", true).with("clear_after_read", false))?;
    array.write(5, &pair(1))?;
    assert_eq!([array.read(5)?, array.read(5)?], [[1, -1]; 2]);
    assert_fails(array.read(6), "outside a tensor array of 6 items");
    Ok(())
}

#[test]
fn each_run_of_a_session_makes_its_own_tensor_array_and_frees_it() -> Result<()> {
    let cx = context();
    let text = r#"
        node { name: "item" op: "Placeholder" attr { key: "dtype" value { type: DT_STRING } } }
        node { name: "zero" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
               attr { key: "value" value { tensor { dtype: DT_INT32 int_val: 0 } } } }
        node { name: "array" op: "TensorArrayV3" input: "zero" attr { key: "dtype" value { type: DT_STRING } }
               attr { key: "dynamic_size" value { b: true } } }
        node { name: "write" op: "TensorArrayWriteV3" input: ["array", "zero", "item", "array:1"]
               attr { key: "T" value { type: DT_STRING } } }
        node { name: "size" op: "TensorArraySizeV3" input: ["array", "write"] }"#;
    let session = Session::new(&cx, Graph::decode(text, cx.ops())?, Config::default())?;
    let item = Bytes::from(vec![7; 100]);
    for _ in 0..3 {
        assert_eq!(
            session.run(&[("item", Tensor::scalar(item.clone()))], &["size"], &[])?,
            [Tensor::scalar(1)]
        );
        assert!(item.is_unique(), "the array still holds its item");
    }
    Ok(())
}
