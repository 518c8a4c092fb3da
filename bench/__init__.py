"""The scripts behind every published figure, and their results. See CONTRIBUTING.md."""
