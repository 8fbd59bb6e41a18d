site_name: jupysweep
theme: {name: readthedocs, highlightjs: false}
use_directory_urls: false  # So that site/index.html opens with no server.
hooks: [docs/build_hooks.py]
exclude_docs: |
  *.py
  __pycache__
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
markdown_extensions: [attr_list, mkdocs-click, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warnings: false}
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            members_order: source
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
nav:
  - index.md
  - tutorial.md
  - Guides: [experiments.md, spaces.md, results.md, notebooks.md, workspace.md, scripts.md, frameworks.md, advice.md, pbt.md]
  - Clusters and GPUs: [slurm.md, arrays.md, ssh.md, gpus.md, resources.md]
  - Code and files: [edits.md, code.md, files.md]
  - Help: [troubleshooting.md, migrating.md, glossary.md]
  - Reference: [reference.md, commands.md, limits.md, CHANGELOG.md]
  - Internals: [architecture.md, format.md, benchmarks.md]
