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
