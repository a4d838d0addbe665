"""Views decide what is shown of a recording. The window, terminal and reports only draw it."""
