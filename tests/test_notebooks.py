import nbformat
from nbclient import NotebookClient


def test_a_notebook_gets_a_bar_a_table_a_figure_and_short_errors():
    sources = [
        "from flkit import horizontal\nrun = horizontal.run(dataset='digits', rounds=2, workers=1)\nrun",
        "run.plot();",
        "horizontal.run(alpha=0)",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    bars = []

    class Client(NotebookClient):
        def process_message(self, msg, *where):
            if msg["msg_type"] == "update_display_data":
                bars.append(msg["content"]["data"]["text/html"])
            return super().process_message(msg, *where)

    trained, drawn, refused = (cell.outputs for cell in Client(notebook, allow_errors=True).execute().cells)
    assert bars[1].startswith('round 1/2 <progress value="1" max="2">')
    assert bars[-1] == ""
    assert [output.output_type for output in trained] == ["display_data", "execute_result"]
    assert "<table>" in trained[1].data["text/html"]
    assert "image/png" in drawn[0].data
    assert refused[0].traceback == ["InputError: --alpha should be greater than 0, not 0."]
