"""The examples of the page on token ids, which need transformers and a model."""

from tests.test_docs import blocks


def test_the_python_blocks_run_in_order(capsys):
    exec("\n".join(blocks("docs/tokens.md", "python")), {})
    assert "1 CallEnd(index=0)" in capsys.readouterr().out
