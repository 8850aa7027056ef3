site_name: ecdm-jax
site_description: Read, audit and edit generated images in named concepts
theme: readthedocs
extra_css: [tables.css]

nav:
  - Start:
      - index.md
      - tutorial.md
  - Guides:
      - reading.md
      - audits.md
      - folders.md
      - comparisons.md
      - repairs.md
      - sample-sizes.md
      - data.md
      - models.md
      - devices.md
      - runs.md
      - python.md
      - evaluation.md
      - ecbm.md
      - pitfalls.md
  - Reference:
      - commands.md
      - api.md
      - glossary.md
  - Background:
      - paper.md
      - method.md
      - results.md
      - performance.md
      - architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
