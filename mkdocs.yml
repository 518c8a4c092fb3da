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
  - Guides:
      - docs/classifying.md
      - docs/data.md
      - docs/comparing.md
      - docs/new-words.md
      - docs/pytorch.md
  - Figures:
      - docs/accuracy.md
      - docs/speed.md
  - Reference:
      - docs/glossary.md
      - docs/api.md
      - CHANGELOG.md
  - Develop:
      - CONTRIBUTING.md
      - docs/developing.md
