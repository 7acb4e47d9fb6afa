site_name: sparseops
site_dir: build/site
theme: readthedocs

nav:
  - index.md
  - install.md
  - tutorial.md
  - accelerate.md
  - products.md
  - graphs.md
  - elementwise.md
  - pytorch.md
  - modules.md
  - attention.md
  - pyg.md
  - paddle.md
  - dask.md
  - gpu.md
  - porting.md
  - changelog.md
  - api.md
  - performance.md
  - bench.md
  - architecture.md
  - contributing.md

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_source: false
