site_name: cvxbandits
site_description: A certified oracle for online learning
strict: true
theme:
  name: readthedocs
  highlightjs: false
extra_css: [theme/style.css]
exclude_docs: "*.py[co]\n/theme/*.py"
hooks: [docs/theme/formulas.py]
markdown_extensions:
  - pymdownx.arithmatex: {generic: true, inline_syntax: [dollar], block_syntax: [dollar]}
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - Getting started: index.md
  - Checking your implementation: checking.md
  - What is my program?: diagnosing.md
  - Released packages: packages.md
  - Algorithms: algorithms.md
  - The oracle: oracle.md
  - Proofs and certificates: proofs.md
  - The papers' inequalities: papers.md
  - Testing a conjecture: refute.md
  - Experiments: experiments.md
  - Comparing learners fairly: comparing.md
  - The minimax game: minimax.md
  - File formats: formats.md
  - Performance: performance.md
  - API: api.md
  - Architecture: architecture.md
