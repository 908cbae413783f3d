site_name: vlp_hf
site_description: Pixel-BERT, VinVL and ViLT for Hugging Face transformers
theme: {name: readthedocs, highlightjs: false}
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}
markdown_extensions: [tables, pymdownx.superfences, toc]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            heading_level: 3
            # Our docstrings describe related arguments in one entry.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
nav:
  - index.md
  - Tutorials: [tutorials/search.md, tutorials/fine-tune.md, tutorials/compare.md]
  - your-photos.md
  - labels.md
  - Approaches: [vilt.md, pixel-bert.md, vinvl.md, detector.md, regions.md]
  - Using a model: [pipelines.md, models.md, checkpoints.md, hub.md, pictures.md, speed.md, export.md]
  - Training: [tables.md, data.md, training.md, compute.md, evaluating.md, retrieval.md, metrics.md]
  - Comparing: [comparing.md, results.md]
  - The code: [architecture.md, adding-an-approach.md, api.md]
