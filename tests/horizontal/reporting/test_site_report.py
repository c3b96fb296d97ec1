def test_a_report_needs_none_of_the_keys_that_a_site_is_not_sent(run):
    result = run(available="0:1-1", select="last")
    assert "is an estimate" in " ".join(str(result).split())
    for record in result.summary["history"]:
        for key in ("missing_by_class", "failures", "accuracy_all", "macro_f1_all"):
            record.pop(key, None)
    result.write_report()
    page = (result.folder / "report.md").read_text(encoding="utf-8")
    assert "Absent clients" in page
    assert "so its validation score is not exact" in page


def test_the_report_words_metrics_and_options_for_a_reader(run):
    result = run(strategy="fedprox", param={"mu": 0.1}, partition="iid", report=True)
    page = (result.folder / "report.md").read_text(encoding="utf-8")
    assert "test macro F1" in page
    assert "| --param | mu=0.1 |" in page
    assert "inputs of shape 1 × 8 × 8" in page
    assert not any(unused in page for unused in ("--alpha", "--momentum", "--coalitions", "--available"))
