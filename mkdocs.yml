site_name: credit_numba
site_dir: build/manual
strict: true
theme: readthedocs
use_directory_urls: false  # so that the pages also open straight from the disk
hooks: [docs/hooks/layout.py, docs/hooks/reference.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /bench/

nav:
  - Home: README.md
  - Learning:
      - docs/tutorial.md
      - docs/recipes.md
      - docs/glossary.md
  - Ops:
      - docs/ops.md
      - docs/sampling.md
      - docs/linear-head.md
  - Row functions:
      - docs/row-functions.md
      - docs/numpy.md
      - docs/indexing.md
      - docs/control.md
      - docs/outside-values.md
      - docs/gradients.md
      - docs/torch-spelling.md
  - Arrays and frameworks:
      - docs/arrays.md
      - docs/host-arrays.md
      - docs/pytorch.md
      - docs/transformers.md
      - docs/jax.md
  - Kernels:
      - docs/kernels.md
      - docs/networks.md
      - docs/pipelines.md
      - docs/simulator.md
      - docs/check.md
      - docs/testing.md
  - Speed:
      - docs/performance.md
      - docs/cost-model.md
      - docs/calls.md
  - Reference:
      - docs/reference.md
      - docs/limits.md
      - CHANGELOG.md
  - Development:
      - CONTRIBUTING.md
      - docs/architecture.md
