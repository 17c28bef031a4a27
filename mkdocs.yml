site_name: imbal-mlflow
strict: true
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false, navigation_depth: 2}
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
hooks: [scripts/site_pages.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {docstring_style: numpy, docstring_section_style: list, heading_level: 3, show_root_heading: true, show_root_full_path: false, show_source: false, show_signature: false}
nav:
  - Overview: index.md
  - tutorial.md
  - Studies: [data.md, columns.md, assessment.md, thresholds.md, prevalence.md, study-file.md, own-models.md, long-studies.md]
  - Results: [report.md, explanations.md, plugin.md]
  - Production: [serving.md, monitoring.md]
  - Reference: [glossary.md, commands.md, api.md, projects.md, methods.md, benchmarks.md, architecture.md, changelog.md]
