//! What a session lends to the kernels of this family.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::table::Table;
use super::{Assets, OPS};
use crate::error::invalid;
use crate::op::{Attrs, OpDef};
use crate::{Bytes, DType, Error, ErrorKind, Resource, Result, Tensor};

/// The attribute in which a kernel finds them. No op declares it, so neither a graph nor a caller can set it.
const ATTR: &str = "_resources";

/// A table's container and name.
pub(super) type TableName = [Bytes; 2];

/// The named tables of one session, and the files that it may read.
pub(crate) struct Resources {
    tables: RwLock<BTreeMap<TableName, Arc<Table>>>,
    assets: Option<Arc<Assets>>,
}

impl Resources {
    pub(crate) fn new(assets: Option<Arc<Assets>>) -> Arc<Self> {
        Arc::new(Self { tables: RwLock::default(), assets })
    }

    /// Completes the bound attributes of a node of the session. Those of other families stay as they are.
    pub(crate) fn attach(self: &Arc<Self>, node: &str, op: &OpDef, attrs: Attrs) -> Attrs {
        if !OPS.iter().any(|ours| ours.name() == op.name()) {
            return attrs;
        }
        // A table without a name is its node's.
        let is_unnamed = attrs.string("shared_name").is_ok_and(str::is_empty);
        let attrs = if is_unnamed { attrs.with("shared_name", node.to_owned()) } else { attrs };
        attrs.with(ATTR, Tensor::scalar(Resource::new(Arc::clone(self))))
    }

    fn of(attrs: &Attrs) -> Option<&Self> {
        let resource = attrs.tensor(ATTR).ok()?.as_slice::<Resource>().ok()?.first()?;
        resource.get::<Arc<Self>>().ok().map(|resources| &**resources)
    }

    fn of_session(attrs: &Attrs) -> Result<&Self> {
        Self::of(attrs).ok_or_else(|| invalid!("a table with a name exists only in a session"))
    }
}

/// The session's table of that name, which is `fresh` if there is none yet.
pub(super) fn share(attrs: &Attrs, name: &TableName, fresh: Table) -> Result<Arc<Table>> {
    let tables = &Resources::of_session(attrs)?.tables;
    // Every run that uses a table comes here, so it must not wait for the others.
    let known = tables.read().get(name).cloned();
    let Some(known) = known else {
        return Ok(Arc::clone(tables.write().entry(name.clone()).or_insert_with(|| Arc::new(fresh))));
    };
    if known.layout() != fresh.layout() {
        let name = String::from_utf8_lossy(&name[1]);
        return Err(invalid!("table `{name}` maps {}, not {}", known.layout(), fresh.layout()));
    }
    Ok(known)
}

/// The table that a handle of either kind refers to.
pub(super) fn table(attrs: &Attrs, handle: &Tensor) -> Result<Arc<Table>> {
    if handle.dtype() == DType::Resource {
        let resource = handle.to_scalar::<Resource>()?;
        return resource.get::<Arc<Table>>().cloned().map_err(|_| invalid!("the resource is no table"));
    }
    let name = <&TableName>::try_from(handle.as_slice::<Bytes>()?)
        .map_err(|_| invalid!("a table's handle is two strings, but has shape {}", handle.shape()))?;
    let found = Resources::of_session(attrs)?.tables.read().get(name).cloned();
    found.ok_or_else(|| invalid!("there is no table {:?}", String::from_utf8_lossy(&name[1])))
}

pub(super) fn assets(attrs: &Attrs) -> Result<&Assets> {
    let assets = Resources::of(attrs).and_then(|resources| resources.assets.as_deref());
    assets.ok_or_else(|| Error::new(ErrorKind::Denied, Assets::NONE))
}
