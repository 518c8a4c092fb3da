site_name: fastfs
site_description: Fast few-shot learning on text
site_dir: build/site
hooks: [scripts/site_files.py]

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: mkdocs
  color_mode: auto
  navigation_depth: 3

plugins: [search]

markdown_extensions:
  - toc: { permalink: "#" }

nav:
  - Home: README.md
  - docs/install.md
  - Walk-throughs:
      - docs/walkthroughs/spreadsheet.md
      - docs/walkthroughs/benchmark.md
      - docs/walkthroughs/training-loop.md
      - docs/walkthroughs/new-words.md
  - Classify:
      - docs/labelling.md
      - docs/classifier.md
      - docs/classifier-results.md
      - docs/encoder.md
      - docs/data.md
  - Compare:
      - docs/compare.md
      - docs/your-method.md
      - docs/heads.md
      - docs/signatures.md
      - docs/reporting.md
      - docs/results.md
  - Unseen words:
      - docs/oov.md
      - docs/jargon.md
      - docs/new-tokens.md
      - docs/oov-results.md
      - docs/oov-paper.md
  - PyTorch:
      - docs/integration.md
      - docs/tuning.md
      - docs/migrating.md
      - docs/gpu.md
      - docs/performance.md
      - docs/profiling.md
  - Reference:
      - docs/glossary.md
      - docs/api.md
      - CHANGELOG.md
  - Develop:
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/kernels.md
