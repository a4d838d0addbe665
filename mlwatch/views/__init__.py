"""What is shown of a recording. The window, the terminal and the reports only draw it."""
