"""A MkDocs hook that lays the site out as the repository is, so that one link works in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
# The pages, and the files that they may link to.
PUBLISHED = ("*.md", "CITATION.cff", "docs/**/*", "examples/*")
PUBLISHED += ("bench/accuracy/*.toml", "bench/results/*/*.csv")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path for pattern in PUBLISHED for path in ROOT.glob(pattern) if path.is_file()]
    place = (str(ROOT), config.site_dir, config.use_directory_urls)
    return Files([*theme, *(File(path.relative_to(ROOT).as_posix(), *place) for path in paths)])
