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
              - "!^(anchor|as_read|bound_text|check|check_learner|checked_known|derivatives|digits|entropies)$"
              - "!^(equalities|for_arms|gradient_size|hessian_floor|inequalities|is_coordinatewise|is_separable)$"
              - "!^(key|kinks|limits|linear_costs|measure|meeting_every_row|model|needs|of_arms|penalty|read_for)$"
              - "!^(reduction|replaced|settings|steep|summed|unchecked|uniforms|unmasked|without|words)$"
              - "!^(cells|certify|model_weights|require_point|system)$"
markdown_extensions:
  - pymdownx.arithmatex: {generic: true, inline_syntax: [dollar], block_syntax: [dollar]}
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - Check your code: index.md
  - Rules: rules.md
  - More on checking: checking.md
  - Solve a step or a problem: oracle.md
  - Learners: learners.md
  - Experiments: experiments.md
  - Exact games: exact.md
  - Inequalities: inequalities.md
  - Proofs: proofs.md
  - Formats and limits: formats.md
  - Measurements: performance.md
  - Architecture: architecture.md
  - Glossary: glossary.md
  - Reference: api.md
