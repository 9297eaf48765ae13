site_name: compogen
site_description: Object-centric learning that holds on unseen combinations
strict: true
use_directory_urls: false  # so that site/index.html opens without a server
exclude_docs: |
  hooks.py
  __pycache__/
watch: [README.md, CHANGELOG.md, notebooks, src]

# docs/hooks.py makes quick-start.md from the README, and adds the changelog and the pages under api/ and notebooks/.
nav:
  - The idea: index.md
  - Quick start: quick-start.md
  - When to choose it: choosing.md
  - Commands: commands.md
  - Find objects:
      - In photographs: find-objects.md
      - The segmenter: segmenter.md
      - Use and export them: exports.md
      - Results on photographs: photo-results.md
      - In videos: tracking.md
      - In small scenes: scenes.md
  - Classifiers:
      - Audit: classifiers.md
      - Shortcuts: shortcuts.md
      - Repair: repair.md
  - Audit an encoder: encoders.md
  - Learn from video: video.md
  - Reproduce the papers:
      - Methods: papers.md
      - Studies: studies.md
      - Findings: findings.md
  - Your data: your-data.md
  - Add a segmenter or model: add-a-model.md
  - Troubleshooting: troubleshooting.md
  - Notebooks: []
  - Reference:
      - Glossary: glossary.md
      - Scores: scores.md
      - Stored formats: formats.md
      - Clusters and performance: performance.md
      - API:
          - What is public: api.md
          - compogen: api/compogen.md
          - compogen.data: api/data.md
          - compogen.worlds: api/worlds.md
          - compogen.inversion: api/inversion.md
          - compogen.metrics: api/metrics.md
          - compogen.theory: api/theory.md
      - Architecture: architecture.md
      - Contributing: contributing.md
      - Changelog: CHANGELOG.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site loads nothing from the network
  palette: {primary: teal, accent: deep orange}
  features: [content.code.copy, navigation.footer]
extra:
  generator: false
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

hooks: [docs/hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            extensions: [docs/hooks.py]
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}
            filters: ["!^_"]
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
