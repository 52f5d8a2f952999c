# The manual as a site: see "The manual" in docs/development.md.
site_name: fedbench
site_dir: build/manual
strict: true
use_directory_urls: false # Pages keep their place, so that relative links in HTML stay right.
hooks: [docs/mkdocs_hooks.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md, fedbench, leaderboards]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Its fonts would come from another host.
  features: [content.code.copy, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Use dark colours}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Use light colours}

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # as on GitHub

plugins:
  - search:
      separator: '[\s\-.,:;()/]+'
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/mkdocs_hooks.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false}

# Paths start at the repository's root. A study is reached through leaderboards/README.md.
not_in_nav: /leaderboards/*/
nav:
  - Home: README.md
  - docs/concepts.md
  - leaderboards/README.md
  - Tutorials:
      - docs/tutorials/choose-a-model.md
      - docs/tutorials/write-an-algorithm.md
      - docs/tutorials/reproduce-a-table.md
  - Experiments:
      - docs/spec.md
      - docs/architectures.md
      - docs/pretrained.md
      - docs/algorithms.md
      - docs/tuning.md
      - docs/scenarios.md
      - docs/clinical.md
      - docs/plugins.md
      - docs/tasks.md
  - Data:
      - docs/data.md
      - docs/own-data.md
      - docs/tables.md
      - docs/text.md
      - docs/segmentation.md
      - docs/images.md
      - docs/public-datasets.md
  - Results:
      - docs/results.md
      - docs/statistics.md
      - docs/publishing.md
      - docs/store.md
  - Hardware:
      - docs/speed.md
      - docs/clusters.md
  - Related work:
      - docs/paper.md
      - docs/other-tools.md
      - docs/fedml.md
  - Code:
      - docs/api.md
      - docs/development.md
      - CONTRIBUTING.md
      - CHANGELOG.md
