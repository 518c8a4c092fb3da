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
        ("Billing", "billing"),
        ("bill", "\uff42ill"),
        ("late fee", "late  fee"),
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
    labels = [
        "1.1",
        "1.10",
        "7",
        "007",
        "5",
        ".5",
        "C",
        "C#",
        "x2",
        "x\u00b2",
        ENGLAND,
        WALES,
        0,
        2.0,
    ]
    assert unify_labels(labels) == labels
    assert not caplog.text


def test_the_commonest_letter_case_names_the_class():
    assert unify_labels(["Bill", "bill", "bill"]) == ["bill"] * 3
    assert unify_labels(["Bill", "bill", "bill"], known=["BILL"]) == ["BILL"] * 3


@pytest.mark.parametrize("slip", ["bill.", "'Bill'", "bill;"])
def test_stray_punctuation_is_refused_unless_both_classes_were_fitted(slip):
    for labels, known in [(["bill", slip], []), ([slip], ["bill"]), (["bill"], [slip])]:
        with pytest.raises(InputError, match="differ only in the punctuation"):
            unify_labels(labels, known=known)
    assert unify_labels([slip], known=["bill", slip]) == [slip]


@pytest.mark.parametrize("empty", ["", " ", "\u200b"])
def test_an_empty_label_is_no_class(empty):
    with pytest.raises(InputError, match=r"labels\[1\] is empty"):
        unify_labels(["a", empty])
