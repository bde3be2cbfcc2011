//! What a dashboard sees.

use std::time::Duration;

use tensorweir_monitoring::inspect::{Command, Query};

use crate::cat;
use crate::unruly::{Habits, start};

#[tokio::test(start_paused = true)]
async fn files_are_searched_paged_and_evicted() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    for key in ["a1", "a2", "a3", "z"] {
        origin.store.insert(key, "hello");
    }
    fs.list("t://b").await.unwrap();
    cat(&fs, "t://b/a2").await.unwrap();
    let (_, source) = fs.registry().sources().remove(0);
    let page = |after: &str| {
        let mut query = Query::default();
        (query.search, query.after, query.limit) = ("/a".into(), after.into(), 2);
        let page = source.query(&query).unwrap();
        (
            page.files.iter().map(|row| format!("{} {}", row.url, row.cached_bytes)).collect::<Vec<_>>(),
            page.next,
        )
    };
    assert_eq!(page(""), (vec!["t://b/a1 0".into(), "t://b/a2 5".into()], Some("t://b/a2".into())));
    assert_eq!(page("t://b/a2"), (vec!["t://b/a3 0".into()], None));

    source.command(&Command::Evict { url: "t://b/a2".into() }).unwrap();
    assert_eq!(page("").0, ["t://b/a1 0", "t://b/a3 0"]);
    cat(&fs, "t://b/a2").await.unwrap();
    assert_eq!(fs.snapshot().origin_bytes, 10);
}
