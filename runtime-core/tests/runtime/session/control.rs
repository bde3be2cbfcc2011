//! Control flow and variables in both of TensorFlow's forms, from `fixtures/sessions/`.

use std::time::Duration;

use tensorweir_runtime_core::Tensor;
use tensorweir_runtime_core::graph::Graph;
use tensorweir_runtime_core::op::{Attrs, OpRegistry};
use tensorweir_runtime_core::session::{CancelToken, Config, RunOptions, Session};

use super::{add, ints, run, start, sums};
use crate::{assert_fails, context, fixture, read_json};

/// Each form, with and without optimization.
fn sessions() -> Vec<Session> {
    let (cx, mut sessions) = (context(), Vec::new());
    for form in ["functional", "lowered"] {
        let graph =
            Graph::decode(std::fs::read(fixture(&format!("sessions/{form}.pb"))).unwrap(), cx.ops()).unwrap();
        for on in [false, true] {
            sessions.push(Session::new(&cx, graph.clone(), Config::default().optimize(on)).unwrap());
        }
    }
    sessions
}

#[test]
fn nested_loops_and_conds_agree_with_tensorflow() {
    let runs: Vec<[i32; 3]> =
        serde_json::from_value(read_json("sessions/expected.json")["runs"].take()).unwrap();
    for session in sessions() {
        for &[n, total, case] in &runs {
            assert_eq!(run(&session, &[("n", n)], &["total", "case"]).unwrap(), [total, case], "n = {n}");
        }
        // With this factor, 1, 2 and 3 take 0, 1 and 3 steps.
        assert_eq!(run(&session, &[("n", 3), ("factor", 1)], &["total"]).unwrap(), [4]);
    }
}

#[test]
fn each_session_keeps_its_own_variables_through_extension() {
    let sessions = sessions();
    for session in &sessions {
        let is_ready = || session.run(&[], &["ready"], &[]).unwrap()[0].to_scalar::<bool>().unwrap();
        assert!(!is_ready());
        assert_fails(run(session, &[("n", 1)], &["bumped"]), "has not been given a value");
        session.run(&[], &[], &["counter/Assign"]).unwrap();
        assert!(is_ready());
        assert_eq!(run(session, &[("n", 2)], &["bumped"]).unwrap(), [7]);
        session.extend(|graph| add(graph, "negated", "Neg", &["bumped"], Attrs::new())).unwrap();
        assert_eq!(run(session, &[("n", 3)], &["negated"]).unwrap(), [-10]);
    }
}

#[test]
fn cancellation_stops_an_endless_loop() {
    for session in sessions() {
        let token = CancelToken::new();
        let options = RunOptions::default().cancellation(token.clone());
        std::thread::scope(|scope| {
            let endless = scope.spawn(|| session.run_with(&ints(&[("n", 0)]), &["endless"], &[], &options));
            std::thread::sleep(Duration::from_millis(50));
            token.cancel();
            assert_fails(endless.join().unwrap(), "cancelled");
        });
    }
}

#[test]
fn only_the_branch_taken_has_values() {
    let session = start(sums(&[
        ("less", "Less", &["a", "b"]),
        ("switch", "Switch", &["a", "less"]),
        ("neg", "Neg", &["switch:1"]),
        ("merge", "Merge", &["switch:0", "neg"]),
        ("exit", "Exit", &["a"]),
    ]));
    assert_eq!(run(&session, &[("a", 1), ("b", 2)], &["merge", "merge:1"]).unwrap(), [-1, 1]);
    assert_eq!(run(&session, &[("a", 3), ("b", 2)], &["merge", "merge:1"]).unwrap(), [3, 0]);
    assert_fails(run(&session, &[("a", 3), ("b", 2)], &["neg"]), "branch that was not taken");
    assert_fails(run(&session, &[("a", 3)], &["exit"]), "not inside a loop");
}

#[test]
fn endless_recursion_is_an_error() {
    let call = r#"op: "PartitionedCall" input: "x" attr { key: "f" value { func { name: "again" } } }
        attr { key: "Tin" value { list { type: DT_INT32 } } } attr { key: "Tout" value { list { type: DT_INT32 } } }"#;
    let text = format!(
        r#"node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_INT32 }} }} }}
        node {{ name: "y" {call} }}
        library {{ function {{
            signature {{ name: "again" input_arg {{ name: "x" type: DT_INT32 }} output_arg {{ name: "y" type: DT_INT32 }} }}
            node_def {{ name: "call" {call} }}
            ret {{ key: "y" value: "call:output:0" }}
        }} }}"#
    );
    let session = start(Graph::decode(text, &OpRegistry::builtin()).unwrap());
    assert_fails(session.run(&[("x", Tensor::scalar(1))], &["y"], &[]), "nested more than 100 deep");
}
