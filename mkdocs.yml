site_name: cvxbandits
site_description: A certified oracle for online learning
strict: true
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
extra_css: [theme/style.css]
exclude_docs: "*.py[co]\n/theme/*.py\n/pictures/*.py"
hooks: [docs/theme/formulas.py, docs/theme/reference.py]
plugins:
  - search
  - autorefs: {link_titles: false}
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/theme/docstrings.py]
            docstring_style: null
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            separate_signature: true
            merge_init_into_class: true
            line_length: 110
            members_order: source
            filters:  # leave out the members that only the package itself calls
              - "!^_"
              - "!^(advance|anchor|as_read|bound_text|check|check_learner|checked_known|current|derivatives|digits)$"
              - "!^(entropies|equalities|for_arms|gradient_size|hessian_floor|inequalities|is_coordinatewise)$"
              - "!^(is_separable|key|kinks|know|linear_costs|log_arms|measure|model|of_arms|own_distribution|penalty)$"
              - "!^(read_for|reduction|relative_log_prior|replaced|rounded|settings|steep|unchecked|uniforms)$"
              - "!^(map_state|needs|row_arrays|undone_on_error|unlisted_arrays|unmasked|unmixed|words)$"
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
  - "Rules: check any program": rules.md
  - What is my program?: diagnosing.md
  - Released packages: packages.md
  - Algorithms: algorithms.md
  - The learners' formulas: learners.md
  - The oracle: oracle.md
  - The fast engine: fast.md
  - Proofs and certificates: proofs.md
  - Inequalities: inequalities.md
  - Experiments: experiments.md
  - Exact games: exact.md
  - File formats: formats.md
  - Performance: performance.md
  - Glossary: glossary.md
  - API reference: api.md
  - Architecture: architecture.md
