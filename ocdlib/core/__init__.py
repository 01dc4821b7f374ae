"""What all other packages stand on: `Outputs`, checks of arguments, files, parallel tasks and HTML."""
