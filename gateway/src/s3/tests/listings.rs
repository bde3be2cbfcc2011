//! Requests for buckets and their keys.

use tensorweir_filesystem::backend::{Failure, GetReply, GetRequest, ListPage, ListRequest};
use tensorweir_filesystem::{Backend, Metadata};

use super::*;

const KEYS: [&str; 8] = ["a", "a/", "a//x", "a/1", "a/2", "b-1", "b/deep/1", "c"];

fn served() -> Served {
    let served = Served::new();
    KEYS.into_iter().chain([""]).for_each(|key| served.put(key, "x"));
    served.origin.insert("rooted", "outside");
    served
}

/// The keys and common prefixes of all pages.
async fn walk(served: &Served, query: &str, (parameter, element): (&str, &str)) -> Vec<String> {
    let (mut names, mut next) = (Vec::new(), String::new());
    loop {
        let page = served.get(&format!("/data?{query}&{parameter}={next}"), &[]).await;
        names.extend(page.all("Key").into_iter().chain(page.all("CommonPrefixes><Prefix")).map(String::from));
        match page.all(element).first() {
            Some(&token) => next = token.into(),
            None => break assert_eq!(page.all("IsTruncated"), ["false"]),
        }
    }
    names.sort();
    names
}

#[tokio::test]
async fn both_versions_page_through_each_name_once() {
    let served = served();
    let cases: [(&str, &[&str]); 6] = [
        ("prefix=", &KEYS),
        ("delimiter=/", &["a", "a/", "b-1", "b/", "c"]),
        ("prefix=a/&delimiter=/", &["a/", "a//", "a/1", "a/2"]),
        ("prefix=b", &["b-1", "b/deep/1"]),
        ("prefix=b&delimiter=-", &["b-", "b/deep/1"]),
        ("prefix=../", &[]),
    ];
    for (query, expected) in cases {
        for limit in [1, 2, 5000] {
            let query = format!("{query}&max-keys={limit}");
            assert_eq!(walk(&served, &query, ("marker", "NextMarker")).await, expected, "{query}");
            let token = ("continuation-token", "NextContinuationToken");
            assert_eq!(walk(&served, &format!("list-type=2&{query}"), token).await, expected, "{query}");
        }
    }
    assert_eq!(served.get("/data/?list-type=2&start-after=b-1", &[]).await.all("Key"), ["b/deep/1", "c"]);
    assert_eq!(served.get("/data?list-type=2&max-keys=0", &[]).await.all("KeyCount"), ["0"]);
}

#[tokio::test]
async fn keys_stay_text() {
    let served = Served::new();
    served.put("<a> &+\r/é", "x");
    assert_eq!(served.get("/data", &[]).await.all("Key"), ["&lt;a&gt; &amp;+&#xD;/é"]);
    let page = served.get("/data?encoding-type=url&prefix=%3Ca%3E+", &[]).await;
    assert_eq!(
        (page.all("Prefix"), page.all("Key")),
        (vec!["%3Ca%3E%20"], vec!["%3Ca%3E%20%26%2B%0D/%C3%A9"])
    );
    assert_eq!(served.get(&format!("/data/{}", page.all("Key")[0]), &[]).await.text(), "x");
}

#[tokio::test]
async fn buckets_can_be_listed_and_located() {
    let served = Served::with(|fs| fs, |endpoint| endpoint.bucket("all", "mem://origin"));
    assert_eq!(served.get("/", &[]).await.all("Name"), ["all", "data"]);
    assert!(served.get("/data?location", &[]).await.text().contains("<LocationConstraint"));
    assert_eq!(served.send("HEAD /data", &[], b"").await.status, 200);
    assert_eq!(served.send("HEAD /other", &[], b"").await.status, 404);
}

#[tokio::test]
async fn bad_parameters_are_refused() {
    let served = served();
    for query in ["max-keys=-1", "list-type=3", "encoding-type=xml", "list-type=2&continuation-token=%21"] {
        assert_eq!(
            served.get(&format!("/data?{query}"), &[]).await.fault(),
            (400, "InvalidArgument"),
            "{query}"
        );
    }
    assert_eq!(served.get("/data?versions", &[]).await.fault(), (501, "NotImplemented"));
}

/// Gives `gap` empty pages and then one key a page, in the order of an Azure account with a hierarchical namespace.
#[derive(Debug)]
struct Sparse {
    gap: usize,
}

const BY_SEGMENTS: [&str; 4] = ["a/1", "a/2", "a-b/1", "a.txt"];

#[async_trait::async_trait]
impl Backend for Sparse {
    async fn head(&self, _: &str) -> Result<Metadata, Failure> {
        unreachable!()
    }

    async fn get(&self, _: &str, _: &GetRequest) -> Result<GetReply, Failure> {
        unreachable!()
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        let after = BY_SEGMENTS.iter().position(|key| Some(*key) == request.start_after.as_deref());
        let token = request.token.as_ref().map(|token| token.parse().unwrap());
        let at: usize = token.or(after.map(|after| self.gap + after + 1)).unwrap_or(0);
        let mut page = ListPage::default();
        page.objects
            .extend(at.checked_sub(self.gap).map(|at| (BY_SEGMENTS[at].into(), Metadata::file(1, None))));
        page.next = (at + 1 < self.gap + BY_SEGMENTS.len()).then(|| (at + 1).to_string());
        Ok(page)
    }
}

#[tokio::test]
async fn neither_empty_pages_nor_the_origins_order_hide_keys() {
    let served = Served::with(
        |fs| fs.scheme("sparse", |gap| Ok(Arc::new(Sparse { gap: gap.parse().unwrap() }))),
        |endpoint| endpoint.bucket("near", "sparse://3").bucket("far", "sparse://1500"),
    );
    for (start, parameter, element) in [
        ("/near?", "marker", "NextMarker"),
        ("/far?list-type=2&", "continuation-token", "NextContinuationToken"),
    ] {
        let (mut keys, mut next) = (Vec::new(), Some(String::new()));
        while let Some(token) = next {
            let page = served.get(&format!("{start}{parameter}={token}"), &[]).await;
            keys.extend(page.all("Key").into_iter().map(String::from));
            next = page.all(element).first().map(ToString::to_string);
        }
        assert_eq!(keys, BY_SEGMENTS, "{start}");
    }
}
