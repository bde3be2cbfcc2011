//! One call that reads: choosing a version that suits it, and getting that version's bytes.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{
    Extensions, GetOptions, GetRange, GetResult, GetResultPayload, OBJECT_STORE_COALESCE_DEFAULT, Result,
    coalesce_ranges,
};
use tokio::time::Instant;

use super::Description;
use super::error::{generic, restore};
use super::source::Source;
use crate::origin::Object;
use crate::readers::{Ask, Clearance, Offer, REFUSAL_MESSAGE, Reader};
use crate::stale::or_stale;
use crate::versions::Purpose;
use crate::{ByteStream, Error, ErrorKind, File, FileSystem, Metadata};

/// How many versions one call tries, while each is replaced before it has been read.
const VERSIONS: u32 = 4;
/// A read up to this long is fetched before the call returns, so that all of it can be tried again.
const WHOLE: u64 = 8 << 20;
/// How many of one call's ranges are fetched at once.
const PARALLEL: usize = 16;

pub(super) struct Read<'a> {
    fs: &'a FileSystem,
    location: &'a Path,
    object: Object,
    reader: Reader<'a>,
}

impl<'a> Read<'a> {
    pub(super) fn new(source: &'a Source, location: &'a Path, extensions: &Extensions) -> Self {
        Self {
            fs: &source.fs,
            location,
            object: source.object(location, extensions),
            reader: source.reader(location),
        }
    }

    pub(super) async fn get(&self, options: &GetOptions) -> Result<GetResult> {
        let admit = |version: &Metadata| {
            options.check_preconditions(&description(version)?.meta)?;
            let range = options.range.as_ref();
            range.map_or(Ok(0..version.size), |range| range.as_range(version.size).map_err(generic))
        };
        let fetch = |file: File, range: Range<u64>| async move {
            let body =
                if options.head { stream::empty().boxed() } else { begin(&file, range.clone()).await? };
            Ok((file, range, body))
        };
        // A caller who names the version keeps to it by itself.
        let ask = |range: &Range<u64>, size| {
            let ask = match options.range {
                _ if options.head => Ask::Head,
                None => Ask::Whole,
                Some(GetRange::Suffix(_)) => Ask::Suffix,
                Some(_) => Ask::range(range, size),
            };
            options.if_match.is_none().then_some((ask, !options.head && *range != (0..size)))
        };
        let (file, range, body) = self.on_one_version(first_read(options), admit, ask, fetch).await?;

        let Description { meta, attributes } = description(file.metadata())?;
        let location = self.location.clone();
        Ok(GetResult {
            payload: GetResultPayload::Stream(body.map_err(move |error| restore(error, &location)).boxed()),
            meta: meta.clone(),
            range,
            attributes: attributes.clone(),
            extensions: Extensions::new(),
        })
    }

    pub(super) async fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let Some(first) = ranges.first() else { return Ok(Vec::new()) };
        let admit = |version: &Metadata| {
            let cut = |range: &Range<u64>| match range {
                Range { start, end } if start == end && *end <= version.size => Ok(range.clone()),
                _ => GetRange::Bounded(range.clone()).as_range(version.size).map_err(generic),
            };
            ranges.iter().map(cut).collect()
        };
        let fetch = |file: File, ranges: Vec<Range<u64>>| async move {
            let read = |range| file.read(range);
            if file.metadata().strong_etag().is_none() {
                // No blocks are there to spare neighbouring ranges a request each.
                return coalesce_ranges(&ranges, read, OBJECT_STORE_COALESCE_DEFAULT).await;
            }
            stream::iter(ranges).map(read).buffered(PARALLEL).try_collect().await
        };
        let ask = |_: &_, size| Some((Ask::range(first, size), true));
        self.on_one_version(Some(first.clone()), admit, ask, fetch).await
    }

    /// Runs `fetch` on a version that `admit` accepts, and again on the next if that version goes away. `ask` says
    /// what the call is to a reader of parts, and whether it gets only some of an object of that size.
    async fn on_one_version<Plan, T, F>(
        &self,
        first_read: Option<Range<u64>>,
        admit: impl Fn(&Metadata) -> Result<Plan>,
        ask: impl Fn(&Plan, u64) -> Option<(Ask, bool)>,
        fetch: impl Fn(File, Plan) -> F,
    ) -> Result<T>
    where
        F: Future<Output = crate::Result<T>>,
    {
        let restore = |error| restore(error, self.location);
        let mut tried = 0;
        loop {
            let asked = Instant::now();
            let is_checked =
                |version: &Metadata| self.fs.shared.versions.was_checked_since(&self.object, version, asked);
            let mut version =
                self.fs.version(&self.object, Purpose::Serve, first_read.clone()).await.map_err(restore)?;
            let needs_check = |plan: &Plan| {
                ask(plan, version.size)
                    .is_some_and(|(ask, is_partial)| self.reader.needs_check(ask, is_partial))
            };
            let plan = match admit(&version).ok() {
                Some(plan) if !needs_check(&plan) || is_checked(&version) => plan,
                Some(_) => {
                    let check = self.fs.revalidate_object(&self.object);
                    version = or_stale(&self.object.origin, Some(version), check).await.map_err(restore)?;
                    admit(&version)?
                }
                // The caller may know of a newer version than the cache does.
                None => {
                    version = self.fs.revalidate_object(&self.object).await.map_err(restore)?;
                    admit(&version)?
                }
            };
            tried += 1;
            let ask = ask(&plan, version.size);
            let file =
                self.fs.open_version(self.location.as_ref(), self.object.clone(), Arc::clone(&version));
            let changed = |message| Error::new(ErrorKind::Changed, message);
            let error = match fetch(file, plan).await {
                Ok(bytes) => {
                    let offer = Offer { version: &version, asked, is_checked: is_checked(&version) };
                    match ask.map(|(ask, is_partial)| self.reader.admit(ask, is_partial, &offer)) {
                        None | Some(Clearance::Send) => return Ok(bytes),
                        Some(Clearance::Reopen) => changed("the object keeps changing"),
                        Some(Clearance::Refuse) => return Err(restore(changed(REFUSAL_MESSAGE))),
                    }
                }
                Err(error) => error,
            };
            if error.kind() != ErrorKind::Changed || tried == VERSIONS {
                return Err(restore(error));
            }
        }
    }
}

/// What is read first, unless that depends on the size or no bytes may be wanted at all.
fn first_read(options: &GetOptions) -> Option<Range<u64>> {
    if options.head || options.if_none_match.is_some() || options.if_modified_since.is_some() {
        return None;
    }
    match &options.range {
        None => Some(0..u64::MAX),
        Some(GetRange::Bounded(range)) => Some(range.clone()),
        Some(GetRange::Offset(start)) => Some(*start..u64::MAX),
        Some(GetRange::Suffix(_)) => None,
    }
}

/// The bytes of `range`, once the first have arrived. Until then the caller has seen nothing of the version.
async fn begin(file: &File, range: Range<u64>) -> crate::Result<ByteStream> {
    if range.end - range.start <= WHOLE {
        return Ok(stream::iter([Ok(file.read(range).await?)]).boxed());
    }
    let mut rest = file.stream(range);
    let first = rest.try_next().await?;
    Ok(stream::iter(first.map(Ok)).chain(rest).boxed())
}

fn description(version: &Metadata) -> Result<&Description> {
    let foreign = || generic(Error::new(ErrorKind::Invalid, "a registered scheme has this store's name"));
    version.description.as_deref().ok_or_else(foreign)
}
