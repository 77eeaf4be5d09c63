"""Write an evaluation as tables, plots, LaTeX and HTML."""
