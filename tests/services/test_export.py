"""TensorFlow runs a graph that we traced and exported."""

from product import BINARY, ROOT


def test_tensorflow_agrees_with_an_exported_network_and_its_gradient(tensorflow, tmp_path):
    tensorflow.run(BINARY.parent / "examples/export", tmp_path)
    check = tensorflow.python(f"""
        import runpy, sys
        sys.argv[1:] = [{str(tmp_path)!r}]
        runpy.run_path({str(ROOT / "scripts/check_export.py")!r}, run_name="__main__")
    """)
    assert check.output().count("agrees with TensorFlow") == 2
