//! Adding one graph to another.

use tensorweir_runtime_core::graph::{Graph, ImportOptions, Imported, NodeId};
use tensorweir_runtime_core::op::OpRegistry;
use tensorweir_runtime_core::{DType, ErrorKind, Result};

use crate::assert_fails;

const SOURCE: &str = "
    node { name: 'feed' op: 'Placeholder' attr { key: 'dtype' value { type: DT_INT32 } } }
    node { name: 'scalar' op: 'Const' device: '/cpu:0' attr { key: 'dtype' value { type: DT_INT32 } }
           attr { key: 'value' value { tensor { dtype: DT_INT32 int_val: 3 } } } }
    node { name: 'neg' op: 'Neg' input: 'scalar' attr { key: '_class' value { list { s: 'loc:@scalar' } } } }";

fn import(graph: &mut Graph, extra: &str, options: ImportOptions) -> Result<Imported> {
    let ops = OpRegistry::builtin();
    graph.import(&Graph::decode(format!("{SOURCE} {extra}"), &ops)?, &options, &ops)
}

fn base() -> (Graph, [NodeId; 3]) {
    let mut graph = Graph::new();
    import(&mut graph, "", ImportOptions::new()).unwrap();
    let ids = ["feed", "scalar", "neg"].map(|name| graph.find(name).unwrap());
    (graph, ids)
}

fn under(prefix: &str) -> ImportOptions {
    ImportOptions::new().prefix(prefix)
}

fn exports(graph: &Graph, text: &str) -> bool {
    String::from_utf8_lossy(&graph.encode(&OpRegistry::builtin()).unwrap()).contains(text)
}

#[test]
fn edges_and_colocation_follow_the_prefix() {
    let (mut graph, _) = base();
    import(&mut graph, "", under("in").default_device("/cpu:1")).unwrap();
    let neg = &graph[graph.find("in/neg").unwrap()];
    assert_eq!(graph.name_of(neg.inputs()[0]), "in/scalar:0");
    assert_eq!(neg.attrs().dtype("T").unwrap(), DType::I32);
    assert_eq!([neg.device(), graph[neg.inputs()[0].node].device()], ["/cpu:1", "/cpu:0"]);
    assert!(exports(&graph, "loc:@in/scalar"));
}

#[test]
fn names_and_prefixes_are_made_unique() {
    let (mut graph, _) = base();
    import(&mut graph, "", under("scope")).unwrap();
    import(&mut graph, "", under("scope").uniquify_prefix(true)).unwrap();
    let extra =
        "node { name: 'scalar_1' op: 'Neg' input: 'neg' } node { name: 'scope' op: 'Neg' input: 'neg' }";
    import(&mut graph, extra, ImportOptions::new().uniquify_names(true)).unwrap();
    let names: Vec<_> = graph.nodes().skip(8).map(|(_, node)| node.name()).collect();
    assert_eq!(names, ["scope_1/neg", "feed_1", "scalar_2", "neg_1", "scalar_1", "scope_2"]);
    assert!(exports(&graph, "loc:@scalar_2"));
}

#[test]
fn mappings_redirect_consumers_and_missing_ones_are_listed() {
    let (mut graph, [feed, scalar, _]) = base();
    let keys = ["scalar:0", "fake:0", "neg:0", "neg:1"];
    let options = keys.iter().fold(under("in"), |options, key| options.map_input(*key, scalar.output(0)));
    let options = options.map_control("feed", feed).map_control("gone", feed);
    let options = options.return_output("feed:0").return_output("scalar:0").return_operation("scalar");
    let imported =
        import(&mut graph, "node { name: 'last' op: 'Neg' input: ['feed', '^feed'] }", options).unwrap();
    let find = |name| graph.find(name).unwrap();
    assert_eq!(imported.missing_unused_mappings, ["fake:0", "neg:1", "^gone"]);
    assert_eq!(imported.outputs, [find("in/feed").output(0), scalar.output(0)]);
    assert_eq!(imported.operations, [find("in/scalar")]);
    assert_eq!(graph[find("in/neg")].inputs(), [scalar.output(0)]);
    assert_eq!(graph[find("in/last")].inputs(), [find("in/feed").output(0)]);
    assert_eq!(graph[find("in/last")].control(), [feed]);
}

#[test]
fn control_dependencies_land_only_where_they_are_not_inherited() {
    let (mut graph, [feed, scalar, neg]) = base();
    import(&mut graph, "", under("a").control_dependency(feed).control_dependency(neg)).unwrap();
    import(&mut graph, "", under("b").control_dependency(neg).map_input("scalar", scalar.output(0))).unwrap();
    let control =
        ["a/feed", "a/scalar", "a/neg", "b/neg"].map(|name| graph[graph.find(name).unwrap()].control());
    assert_eq!(control, [&[feed, neg][..], &[feed, neg], &[], &[neg]]);
}

#[test]
fn each_copy_of_a_loop_has_its_own_frame() {
    let looping = "
        node { name: 'enter' op: 'Enter' input: 'feed' attr { key: 'frame_name' value { s: 'loop' } } }
        node { name: 'merge' op: 'Merge' input: ['enter', 'next'] }
        node { name: 'next' op: 'NextIteration' input: 'merge' }";
    let mut graph = Graph::new();
    for options in [ImportOptions::new(), under("in"), ImportOptions::new().uniquify_names(true)] {
        import(&mut graph, looping, options).unwrap();
    }
    let frames: Vec<_> =
        graph.nodes().filter_map(|(_, node)| node.attrs().string("frame_name").ok()).collect();
    assert_eq!(frames, ["loop", "in/loop", "loop_1"]);
}

#[test]
fn a_function_may_come_twice_but_not_differ() {
    let library = |dtype| {
        let args =
            format!("input_arg {{ name: 'x' type: {dtype} }} output_arg {{ name: 'y' type: {dtype} }}");
        format!("library {{ function {{ signature {{ name: 'f' {args} }} ret {{ key: 'y' value: 'x' }} }} }}")
    };
    let mut graph = Graph::new();
    import(&mut graph, &library("DT_FLOAT"), under("a")).unwrap();
    import(&mut graph, &library("DT_FLOAT"), under("b")).unwrap();
    assert_fails(import(&mut graph, &library("DT_INT32"), under("c")), "a different function `f`");
}

#[test]
fn a_failed_import_changes_nothing() {
    let (mut graph, [feed, ..]) = base();
    let before = graph.encode(&OpRegistry::builtin()).unwrap();
    let neg = |attr| format!("node {{ name: 'n' op: 'Neg' input: 'scalar' attr {{ {attr} }} }}");
    let plain = |options, expected| (String::new(), options, expected);
    for (extra, options, expected) in [
        plain(ImportOptions::new(), "already has a node or a scope `feed`"),
        plain(under("a b"), "`a b` is not a valid prefix"),
        plain(under("in").map_input("scalar", feed.output(1)), "a tensor that the graph does not have"),
        plain(under("in").map_input("^scalar", feed.output(0)), "cannot be mapped to a tensor"),
        plain(under("in").map_control("scalar:0", feed), "cannot be mapped to a control input"),
        plain(under("in").return_output("neg:1"), "`neg:1` is to be returned"),
        plain(under("in").return_operation("fake"), "`fake` is to be returned"),
        ("node { name: '_n' op: 'Neg' input: 'feed' }".into(), under("in"), "not a valid node name"),
        (neg("key: 'T' value { type: DT_FLOAT }"), under("in"), "is int32, but `T` is float32"),
        (neg("key: '_class' value { list { s: 'loc:@gone' } }"), under("in"), "the unknown `gone`"),
        (neg("key: '_output_shapes' value { list { shape { dim { size: 2 } } } }"), under("in"), "says [2]"),
    ] {
        let result = import(&mut graph, &format!("{extra} versions {{ producer: 30 }}"), options);
        assert_eq!(result.as_ref().unwrap_err().kind(), ErrorKind::Invalid, "{result:?}");
        assert_fails(result, expected);
        assert_eq!(graph.encode(&OpRegistry::builtin()).unwrap(), before);
    }
    let unknown =
        import(&mut graph, "node { name: 'a' op: 'Zed' } node { name: 'b' op: 'Abe' }", under("in"));
    assert_eq!(unknown.as_ref().unwrap_err().kind(), ErrorKind::NotFound);
    assert_fails(unknown, "Abe, Zed");
    assert_fails(
        import(&mut graph, &neg("key: 'T' value { type: DT_QINT8 }"), under("in")),
        "the type qint8",
    );
}

#[test]
fn versions_merge_to_the_oldest_producer_and_the_newest_consumer() {
    let (mut merged, mut expected) = (Graph::new(), Graph::new());
    import(&mut merged, "versions { producer: 30 min_consumer: 2 }", under("a")).unwrap();
    import(&mut merged, "versions { producer: 90 min_consumer: 12 }", under("b")).unwrap();
    for prefix in ["a", "b"] {
        import(&mut expected, "versions { producer: 30 min_consumer: 12 }", under(prefix)).unwrap();
    }
    let ops = OpRegistry::builtin();
    assert_eq!(merged.encode(&ops).unwrap(), expected.encode(&ops).unwrap());
}
