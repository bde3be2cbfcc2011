//! Folder markers without a final `/`.

use std::sync::Arc;

use tensorweir_filesystem::backend::ListRequest;
use tensorweir_filesystem::{FileSystem, MemoryBackend};

use crate::{builder, metric, names};

const ROOT: &str = "m://b/";

fn bucket() -> FileSystem {
    let backend = Arc::new(MemoryBackend::new());
    for key in ["empty", "train", "train.done", "train/old"] {
        backend.insert(key, "");
    }
    for key in ["full", "train/old/a", "train/part-0"] {
        backend.insert(key, "x");
    }
    builder().scheme("m", move |_| Ok(backend.clone())).build().unwrap()
}

#[tokio::test]
async fn an_empty_object_with_keys_below_it_is_a_directory() {
    let (fs, inside) = (bucket(), ["train/old/a", "train/part-0"]);
    assert!(fs.is_dir("m://b/train").await.unwrap() && !fs.is_dir("m://b/empty").await.unwrap());
    assert_eq!(names(fs.expand("m://b/train").await, ROOT), inside);
    assert_eq!(names(fs.list_recursive("m://b/train").await, ROOT), inside);
    assert_eq!(names(fs.list(ROOT).await, ROOT), ["empty", "full", "train.done", "train/"]);
    assert_eq!(fs.children("m://b/train").await.unwrap(), ["old/", "part-0"]);
    for (pattern, expected) in [
        ("t*n", &["train/"][..]),
        ("{train,none}", &["train/"]),
        ("*/*/*", &["train/old/a"]),
        ("**/old", &[]),
        ("train/**", &inside),
    ] {
        assert_eq!(names(fs.glob(&format!("{ROOT}{pattern}")).await, ROOT), expected, "{pattern}");
    }
    fs.create_dir_all("m://b/train/old/new").await.unwrap();
}

#[tokio::test]
async fn a_marker_is_found_wherever_a_page_ends() {
    let fs = bucket();
    for limit in 1..6 {
        let (mut request, mut markers) = (ListRequest::new("").shallow(), Vec::new());
        request.limit = Some(limit);
        loop {
            let page = fs.list_path_page(ROOT, &request).await.unwrap();
            markers.extend(page.objects.into_iter().filter(|(_, found)| found.is_dir).map(|(key, _)| key));
            request.token = page.next;
            if request.token.is_none() {
                break;
            }
        }
        assert_eq!(markers, ["train"], "{limit}");
    }
}

#[tokio::test]
async fn a_marker_goes_with_its_directory() {
    for url in ["m://b/train", "m://b/train/"] {
        let fs = bucket();
        fs.delete_recursively(url).await.unwrap();
        assert_eq!(names(fs.list(ROOT).await, ROOT), ["empty", "full", "train.done"]);
    }
}

#[tokio::test]
async fn other_files_and_whole_listings_cost_no_further_request() {
    let fs = bucket();
    fs.expand("m://b/full").await.unwrap();
    fs.list_recursive(ROOT).await.unwrap();
    assert_eq!(["head", "list"].map(|kind| metric(&fs, "weir_origin_requests_total", kind)), [1.0, 1.0]);
}
