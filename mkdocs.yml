site_name: pc-adv
site_description: Attack, harden and serve classifiers of 3D point clouds and traffic signs
use_directory_urls: false  # So that the pages also open straight from the disk.
exclude_docs: records/*/records.json
extra_css: [wide.css]

theme:
  name: material
  font: false  # The theme would fetch its fonts from Google.
  features: [content.code.copy, navigation.footer, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets: {base_path: !relative $config_dir, check_paths: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list

nav:
  - Home: index.md
  - getting-started.md
  - concepts.md
  - Guides:
      - audit.md
      - threats.md
      - certify.md
      - leaderboard.md
      - attacks.md
      - models.md
      - readings.md
      - hardening.md
      - training.md
      - networks.md
      - serving.md
      - speed.md
      - signs.md
      - capsattack.md
      - defences.md
      - reproducing.md
      - extending.md
  - Reference:
      - data.md
      - files.md
      - Checkpoints: checkpoints.md
      - compatibility.md
      - Python:
          - reference/clouds.md
          - reference/signs.md
          - reference/attacks.md
          - reference/networks.md
          - reference/extending.md
  - Results:
      - Leaderboard: results/index.md
      - results/training.md
      - results/audit.md
      - results/proofs.md
      - results/threats.md
      - results/frameworks.md
      - results/defences.md
      - results/claims.md
      - results/poolings.md
      - results/signs.md
      - results/speed.md
  - development.md
