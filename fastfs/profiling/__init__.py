"""The measurements behind `fastfs profile`. They are no part of the public API."""
