import io
import warnings

from matplotlib.figure import Figure

from flkit.shared.reporting import fonts
from flkit.shared.reporting.report import Chart


def labelled(ax, *names):
    ax.set_xticks(range(len(names)), names)
    return ax


def test_a_letter_that_the_usual_font_lacks_is_drawn_in_another():
    ax = labelled(
        Figure().subplots(), "の", "Süd"
    )  # matplotlib's STIX font has this hiragana, and its DejaVu does not.
    with fonts.fallback_fonts(ax.figure), warnings.catch_warnings(action="error"):
        ax.figure.savefig(io.BytesIO())
    assert [len(label.get_fontfamily()) for label in ax.get_xticklabels()] == [2, 1]


def test_letters_that_no_font_has_get_one_message(monkeypatch, caplog):
    monkeypatch.setattr(fonts, "_letters", lambda file: frozenset(range(128)))
    fonts._complain_once.cache_clear()
    with warnings.catch_warnings(action="error"):
        Chart("names", lambda ax: labelled(ax, "健康", "고양이")).png()
    assert caplog.text.count("No installed font") == 1
