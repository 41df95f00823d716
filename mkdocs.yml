site_name: edgehub
site_description: Edge detection, vectorisation and boundary benchmarks
use_directory_urls: false # the site then also works from file://
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  palette:
    primary: teal
  features: [content.code.copy, navigation.sections, toc.follow]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/reference/runtime_signatures.py]
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            filters:
              - "!^_"
              - "^__call__$"
              # Methods that only edgehub's other packages call.
              - "!^(from|with|to)_(paths|polylines|calibration|resize)$"
              - "!^(attach_session|prepare_output|set_render_settings|parse_split|matches_identity)$"
              - "!^(list_available_samples|count_expected_images|overlaps_training_data)$"
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: index.md
  - Installation: install.md
  - Guides:
      - Edge maps: edges.md
      - Sketching: sketching.md
      - Cutting and print: cutting.md
      - Counting and measuring: measuring.md
      - Gauging parts: gauging.md
      - The studio: studio.md
      - Video: video.md
      - Benchmarking: benchmarking.md
      - Training: training.md
      - Torch modules and pipelines: nn.md
      - Writing a plugin: plugins.md
  - Usage:
      - Commands: commands.md
      - Python: python.md
      - Detectors: detectors.md
      - Images and limits: limits.md
      - Datasets: datasets.md
  - Methods and results:
      - Lines: lines.md
      - Ink: ink.md
      - Artwork: artwork.md
      - Objects: objects.md
      - Subjects: subjects.md
      - Scoring: scoring.md
      - FDC-Xception: fdc-paper.md
      - PSO-CA: pso-ca.md
      - Leaderboard: leaderboard.md
      - Speed: speed.md
      - Architecture: architecture.md
  - API reference:
      - Functions: reference/functions.md
      - Edge maps and vectors: reference/results.md
      - Benchmarks and training: reference/benchmarks.md
      - Torch modules: reference/nn.md
      - Exceptions: reference/exceptions.md
      - Plugin interface: reference/plugins.md
      - Plugin toolkit: reference/toolkit.md
