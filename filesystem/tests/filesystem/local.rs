//! What only local files do.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::Duration;

use tensorweir_filesystem::backend::{Backend, ListRequest};
use tensorweir_filesystem::{ErrorKind, LocalBackend};

use crate::{BLOCK, builder, cat, contents, names, noise};

#[tokio::test]
async fn a_rewrite_that_keeps_size_and_mtime_is_seen() {
    let (file, files) =
        (tempfile::NamedTempFile::new().unwrap(), builder().stat_ttl(Duration::ZERO).build().unwrap());
    let (path, modified) =
        (file.path().to_str().unwrap(), file.as_file().metadata().unwrap().modified().unwrap());
    for seed in 0..10 {
        fs::write(path, noise(10, seed)).unwrap();
        file.as_file().set_modified(modified).unwrap();
        assert_eq!(cat(&files, path).await.unwrap(), noise(10, seed));
    }
}

#[tokio::test]
async fn a_local_rewrite_during_read_never_mixes_versions() {
    let (file, files) = (tempfile::NamedTempFile::new().unwrap(), builder().build().unwrap());
    let path = file.path().to_str().unwrap();
    fs::write(path, noise(3 * BLOCK, 1)).unwrap();
    let old = files.open(path).await.unwrap();
    fs::write(path, noise(3 * BLOCK, 2)).unwrap();
    assert_eq!(contents(&old).await.unwrap_err().kind(), ErrorKind::Changed);
    assert_eq!(cat(&files, path).await.unwrap(), noise(3 * BLOCK, 2));
}

#[tokio::test]
async fn a_paged_listing_reads_a_large_folder_once_and_a_new_listing_again() {
    let dir = tempfile::tempdir().unwrap();
    let add = |key: &str| fs::write(dir.path().join(key), "").unwrap();
    fs::create_dir(dir.path().join("100")).unwrap();
    let mut keys: Vec<_> = (0..300).flat_map(|n| [format!("{n:03}.a"), format!("100/{n:03}")]).collect();
    keys.sort();
    keys.iter().for_each(|key| add(key));
    let backend = LocalBackend::confined(dir.path()).unwrap();
    let page = async |token: Option<String>, start_after: Option<&str>| {
        let mut request = ListRequest::new("");
        (request.token, request.start_after, request.limit) = (token, start_after.map(Into::into), Some(70));
        let page = backend.list(&request).await.unwrap();
        (page.objects.into_iter().map(|(key, _)| key).collect::<Vec<_>>(), page.next)
    };

    let (mut listed, mut token) = page(None, None).await;
    // Only a second reading of the folder could find the one.
    add("299.b");
    fs::remove_file(dir.path().join(keys.pop().unwrap())).unwrap();
    while token.is_some() {
        let (more, next) = page(token, None).await;
        listed.extend(more);
        token = next;
    }
    assert_eq!(listed, keys);

    for added in ["000.b", "000.c"] {
        tokio::time::sleep(Duration::from_millis(30)).await;
        page(None, None).await;
        add(added);
        assert!(page(None, Some("000.a")).await.0.contains(&added.to_owned()));
    }
    add("000.d");
    assert!(page(None, None).await.0.contains(&"000.d".to_owned()));
}

#[tokio::test]
async fn a_confined_folder_cannot_be_left() {
    let outer = tempfile::tempdir().unwrap();
    let (root, outside) = (outer.path().join("root"), outer.path().join("outside"));
    fs::create_dir(&root).unwrap();
    fs::write(&outside, "outside").unwrap();
    fs::write(root.join("a"), "inside").unwrap();
    for (target, name) in
        [("a", "alias"), ("../outside", "out"), ("..", "up"), (".", "loop"), ("none", "dangling")]
    {
        symlink(target, root.join(name)).unwrap();
    }
    let backend = Arc::new(LocalBackend::confined(&root).unwrap());
    let files = builder().scheme("dir", move |_| Ok(backend.clone())).build().unwrap();
    for key in ["../outside", "out", "up/outside", outside.to_str().unwrap()] {
        assert_eq!(
            files.open(&format!("dir://b/{key}")).await.unwrap_err().kind(),
            ErrorKind::Denied,
            "{key}"
        );
    }
    assert_eq!(files.list("dir://b/..").await.unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!(names(files.list_recursive("dir://b").await, "dir://b/"), ["a", "alias"]);

    for key in ["../outside", "out", "up/outside", "up/new/file", outside.to_str().unwrap()] {
        let (url, nothing) = (format!("dir://b/{key}"), Box::pin(futures::stream::empty()));
        let error = files.put_object(&url, 0, nothing, Default::default()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Denied, "{key}");
        assert_eq!(files.rename("dir://b/a", &url).await.unwrap_err().kind(), ErrorKind::Denied, "{key}");
    }
    assert_eq!(files.delete_object("dir://b/up/outside").await.unwrap_err().kind(), ErrorKind::Denied);
    files.delete_recursively(root.to_str().unwrap()).await.unwrap();
    assert_eq!(
        (outer.path().read_dir().unwrap().count(), fs::read(outside).unwrap()),
        (1, b"outside".to_vec())
    );
}

#[tokio::test]
async fn renames_and_deletions_spare_what_a_link_leads_to() {
    let (dir, files) = (tempfile::tempdir().unwrap(), builder().build().unwrap());
    let path = |name: &str| format!("{}/{name}", dir.path().display());
    fs::create_dir(path("kept")).unwrap();
    fs::write(path("kept/old"), "old").unwrap();
    fs::write(path("new"), "new").unwrap();
    symlink("kept/old", path("latest")).unwrap();

    let memory = Arc::new(tensorweir_filesystem::MemoryBackend::new());
    memory.insert("new", "remote");
    let both = builder().scheme("mem", move |_| Ok(memory.clone())).build().unwrap();
    let refused = both.rename("mem://b/new", &path("latest")).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::FailedPrecondition);
    files.rename(&path("new"), &path("latest")).await.unwrap();
    assert_eq!(fs::read(path("latest")).unwrap(), b"new");

    for spelling in ["link", "link/", "link/.", "link//"] {
        symlink("kept", path("link")).unwrap();
        files.delete_recursively(&path(spelling)).await.unwrap();
    }
    assert_eq!(fs::read(path("kept/old")).unwrap(), b"old");
}
