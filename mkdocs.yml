site_name: keras-capsules
strict: true
use_directory_urls: false  # so that the built pages also open as files
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
watch: [README.md, CHANGELOG.md]

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

extra_css: [extra.css]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # it would import TensorFlow
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}  # for `a, b: As in ...`
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            filters: ["!^_", "!^(get_build_config|compile_from_config)$"]

nav:
  - Home: index.md
  - Tutorials: [tutorials/photos.md, tutorials/layers.md, tutorials/routing.md]
  - Guides:
      - guides/data.md
      - guides/training.md
      - guides/keras.md
      - guides/evaluating.md
      - guides/comparing.md
      - guides/signals.md
      - guides/scans.md
      - guides/deployment.md
  - How it works:
      - how-it-works/capsules.md
      - how-it-works/architectures.md
      - how-it-works/capsule-head.md
      - how-it-works/scores.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/settings.md
      - reference/formats.md
      - reference/routing.md
      - reference/zoo.md
      - reference/migrating.md
  - Project: [benchmarks.md, limitations.md, changelog.md, contributing.md]
