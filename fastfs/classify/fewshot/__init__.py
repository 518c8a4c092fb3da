"""FewShotClassifier: from a few labelled texts a class to predictions."""
