//! An entry of the first format, which every release must read.

use super::*;
use crate::shared::store::Name;

pub(crate) const KEY: &str = include_str!("fixture/key");
pub(crate) const FIELDS: [&[u8]; 2] = [include_bytes!("fixture/front"), include_bytes!("fixture/back")];

pub(crate) fn name() -> Name {
    let digest = KEY.strip_prefix("weir:b:{").unwrap().strip_suffix('}').unwrap();
    Name(u128::from_str_radix(digest, 16).unwrap())
}

pub(crate) fn data() -> Bytes {
    (0..200).collect()
}

#[tokio::test(start_paused = true)]
async fn the_first_format_is_read_and_written() {
    let origin = Arc::new(Origin { data: data(), ..Origin::default() });
    let stored = [(name(), FIELDS.concat())];
    for is_stored in [true, false] {
        let server = Server::default();
        server.0.lock().entries.extend(stored.clone().into_iter().filter(|_| is_stored));
        let cache = node(&server);
        let file =
            cache.open(FileKey::new("bucket", "dir/file", Signature::new("etag", 200)), origin.clone());
        assert_eq!(file.read(0..200).await.unwrap(), data());
        cache.flush().await;
        assert_eq!(origin.take_bytes(), if is_stored { 0 } else { 200 });
        assert_eq!(server.0.lock().entries, stored.clone().into());
    }
}
