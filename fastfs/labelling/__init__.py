"""The round trip of a spreadsheet: labelled files, answers, and corrections to them."""
