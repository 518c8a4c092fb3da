import pytest

from fastfs.errors import InputError
from fastfs.text.labels import unify_labels

ENGLAND, WALES = (
    "\U0001f3f4" + "".join(chr(0xE0000 + ord(c)) for c in f"{code}\x7f")
    for code in ("gbeng", "gbwls")
)


@pytest.mark.parametrize(
    ("plain", "other"),
    [
        ("1", "1.0"),
        ("-2", "-2.00"),
        ("caf\u00e9", "cafe\u0301"),
        ("billing", "bil\u00adling\u200b"),
        ("billing", " billing\xa0"),
        ("billing", "billing\x1a"),
        ("\u2764", "\u2764\ufe0f"),
    ],
)
def test_spellings_meet_but_one_alone_is_kept(plain, other):
    assert unify_labels([other, "x", plain]) == [plain, "x", plain]
    assert unify_labels([other, "x"]) == [other, "x"]
    assert unify_labels([plain], known=[other]) == [other]
    assert unify_labels([plain, other], known=[plain, other]) == [plain, other]


def test_different_labels_stay_apart(caplog):
    labels = ["1.1", "1.10", "7", "007", "a", "A", "x2", "x\u00b2", ENGLAND, WALES, 0, 2.0]
    assert unify_labels(labels) == labels
    assert not caplog.text


@pytest.mark.parametrize("empty", ["", " ", "\u200b"])
def test_an_empty_label_is_no_class(empty):
    with pytest.raises(InputError, match=r"labels\[1\] is empty"):
        unify_labels(["a", empty])
