site_name: sunlayer
site_description: Denoise collections of similar signals at high noise
site_dir: build/site
use_directory_urls: false # so that the pages open from disk
exclude_docs: |
  *.py
  __pycache__/
watch: [src]

theme:
  name: material
  font: false # nothing is fetched from the internet
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    primary: blue grey
    accent: deep orange
extra_css: [style.css]

nav:
  - Start: index.md
  - Method and effort: choosing.md
  - Guides:
      - A particle stack: guides/particles.md
      - A microscope image: guides/microscope.md
      - Spectra: guides/spectra.md
      - Gaps, error bars and spikes: guides/missing.md
      - Repeats and pairs: guides/repeats.md
      - Planning an experiment: guides/planning.md
      - An inverse problem: guides/inverse.md
      - Large data and a cluster: guides/cluster.md
  - Theory:
      - Notation: theory/notation.md
      - Denoising: theory/methods.md
      - Noise: theory/noise.md
      - Weights: theory/weights.md
      - Counts, magnitudes, speckle and clipping: theory/likelihoods.md
      - The check: theory/robustness.md
      - Detector defects: theory/defects.md
      - Forecasts: theory/forecast.md
      - The skip autoencoder: theory/autoencoder.md
      - Layers on the sphere: theory/sphere.md
      - Generative priors: theory/generative.md
  - Evidence:
      - Reproductions: reproductions.md
      - Benchmarks: benchmarks.md
      - Results:
          - Collections: results.md
          - Instruments: results-instruments.md
          - Robustness: results-robustness.md
          - Forecasts: results-forecast.md
          - Generative methods: results-generative.md
          - The autoencoder: results-autoencoder.md
          - The sphere: results-sphere.md
          - Speed: results-speed.md
          - File formats: results-formats.md
  - Reference:
      - Files: files.md
      - Tables: tables.md
      - Limits and model files: limits.md
      - Commands: commands.md
      - Python API: api.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/hooks.py]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            extensions: [docs/docstrings.py]
            docstring_section_style: list
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
