"""Sphinx settings for the API reference: sphinx-build docs/api build/api"""

project = "honest-workbench"
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "literal"
autodoc_default_options = {
    "members": True,
    # scikit-learn adds these to every estimator.
    "exclude-members": "set_fit_request, set_score_request, set_split_request",
}
# A type's name in a docstring may match several attributes.
suppress_warnings = ["ref.python"]
# The docstrings give the types.
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
html_show_copyright = False
html_theme_options = {"page_width": "1100px"}
