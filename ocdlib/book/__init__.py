"""The book's machinery: notebook parameters, what chapters show, and the build."""
