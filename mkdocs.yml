site_name: stam
site_description: Typed JAX optimizers that need less tuning
strict: true
exclude_docs: hooks.py
hooks: [docs/hooks.py]
validation: {links: {anchors: warn, unrecognized_links: warn}, nav: {omitted_files: warn}}
theme: {name: readthedocs, highlightjs: false}
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., bench]
          options:
            heading_level: 2
            members_order: __all__
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - Using it: [stam-auto.md, works-with.md, optimizers.md, stability-index.md, checkpoints.md, sweep.md]
  - Evidence: [population.md, workloads.md, results.md, speed.md, bench.md]
  - api.md
  - architecture.md
  - CHANGELOG.md
