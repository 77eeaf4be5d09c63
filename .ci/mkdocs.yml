# The manual and the API reference as a site, in build/site. Any warning fails the build.
site_name: osiriskit
docs_dir: ../docs
site_dir: ../build/site
strict: true
use_directory_urls: false # so that the pages open from disk
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site

nav:
  - index.md
  - installing.md
  - tutorial.md
  - commands.md
  - segmentation.md
  - capture.md
  - false-matches.md
  - evaluation.md
  - galleries.md
  - upkeep.md
  - osiris.md
  - kernels.md
  - low-resolution.md
  - python.md
  - reference.md
  - formats.md
  - measurements.md
  - architecture.md

validation:
  omitted_files: warn

plugins:
  - search
  - mkdocstrings:
      custom_templates: templates
      handlers:
        python:
          paths: [..]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
