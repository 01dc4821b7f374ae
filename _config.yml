title: Out-of-domain calibration
author: The ocdlib contributors
copyright: "2026"
only_build_toc_files: true
execute:
  execute_notebooks: "off"  # `ocdlib book` executes them with papermill first.
bibtex_bibfiles: [references.bib]
parse:
  myst_enable_extensions: [colon_fence, deflist, dollarmath]
html:
  home_page_in_navbar: true
sphinx:
  recursive_update: true
  config:
    # In place of Jupyter Book's own list. That has sphinx_thebe, whose script raises an error on every page.
    extensions:
      - sphinx_togglebutton
      - sphinx_copybutton
      - myst_nb
      - jupyter_book
      - sphinx_comments
      - sphinx_external_toc
      - sphinx_design
      - sphinx_book_theme
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx-mathjax-offline
      - sphinxcontrib.bibtex
    autodoc_default_options:
      exclude-members: set_fit_request, set_predict_request, set_predict_proba_request, set_score_request
    autodoc_typehints: none
    autodoc_member_order: bysource
    bibtex_cite_id: cite-{key}
    default_role: literal
    myst_heading_anchors: 3
    napoleon_use_ivar: true
    napoleon_use_rtype: false
    html_context:
      default_mode: auto  # Light or dark, as the reader's system is. Without this the theme logs an error.
    html_show_copyright: false
    html_theme_options:
      navbar_persistent: []  # Without this there are two search boxes.
