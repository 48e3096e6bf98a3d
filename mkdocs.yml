site_name: evalkit
strict: true
use_directory_urls: false  # So that site/index.html can be browsed with no server.
exclude_docs: |
  hooks.py
  __pycache__/
hooks: [docs/hooks.py]

# docs/hooks.py turns a folder into its pages, so a new page needs no line here.
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How to: how-to/
  - Explanation: explanation/
  - Reference: reference/
  - measurements.md
  - glossary.md
  - architecture.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            docstring_options: {warnings: false}  # A pydantic class documents keys that no signature lists.
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            inherited_members: true
            members_order: source
            filters: ["!^_"]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
